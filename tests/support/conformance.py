"""Run google/cel-spec's cases from a JSON Lines file: `python -m tests.support.conformance FILE`."""

import json
import math
import sys
from pathlib import Path

import yaml

from webhookd.cel.errors import CelError, CompileError, TooMuchWork
from webhookd.cel.meter import Meter
from webhookd.cel.program import Program
from webhookd.cel.values import Type, UInt

DIFFERENCES = Path(__file__).with_name("conformance-differences.yaml")
READERS = {
    "int64": int,
    "uint64": UInt,
    "double": float,
    "string": str,
    "bytes": bytes.fromhex,
    "bool": bool,
    "null": lambda _: None,
    "type": Type,
    "list": lambda items: list(map(decode, items)),
    "map": lambda pairs: {decode(key): decode(value) for key, value in pairs},
}


def decode(written):
    ((kind, value),) = written.items()
    return READERS[kind](value)


def identical(left, right):
    if type(left) is not type(right):
        return False
    if isinstance(left, list):
        return len(left) == len(right) and all(map(identical, left, right))
    if isinstance(left, dict):
        return left.keys() == right.keys() and all(identical(left[key], right[key]) for key in left)
    return left == right or (isinstance(left, float) and math.isnan(left) and math.isnan(right))


def failure(case):
    try:
        value = Program(case["expr"], {}).evaluate({}, Meter())
    except (CelError, CompileError, TooMuchWork) as error:
        return None if "error" in case else f"raised {error}"
    return None if "value" in case and identical(value, decode(case["value"])) else f"gave {value!r}"


def main(path):
    cases = [json.loads(line) for line in Path(path).read_text().splitlines()]
    listed = {name for group in yaml.safe_load(DIFFERENCES.read_text()) for name in group["cases"]}
    failed = {case["name"]: f"{case['expr']} {found}" for case in cases if (found := failure(case))}
    problems = [f"{name}: {found}" for name, found in failed.items() if name not in listed]
    problems += (f"{name}: passes, so remove it from {DIFFERENCES.name}" for name in listed - failed.keys())
    print(*problems, f"{len(cases) - len(failed)} of {len(cases)} pass; {len(listed)} differ by design", sep="\n")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
