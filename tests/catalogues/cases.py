"""The objects that each catalogue labels as good or bad."""

from pathlib import Path
from typing import NamedTuple

import yaml

from webhookd.errors import LoadError
from webhookd.importing.sources import read_files


class Case(NamedTuple):
    obj: dict
    is_good: bool
    origin: str
    rule: str = ""  # if the label is about one rule


def objects_in(path):
    try:
        return [found.obj for found in read_files([str(path)])]
    except LoadError:
        return []


def of_kyverno(policy_file, policy_name):
    test = policy_file.parent / ".kyverno-test/kyverno-test.yaml"
    for suite in objects_in(test):
        if suite.get("variables") or suite.get("values") or suite.get("userinfo"):
            continue  # its labels depend on what it makes up
        given = [obj for name in suite.get("resources", ()) for obj in objects_in(test.parent / name)]
        for result in suite.get("results", ()):
            for name in (
                result.get("resources", ())
                if result["result"] in ("pass", "fail", "skip") and result["policy"] == policy_name
                else ()
            ):
                found = [
                    one
                    for one in given
                    if (one["kind"], one["metadata"].get("name")) == (result["kind"], name.split("/")[-1])
                ]
                if len(found) == 1:
                    yield Case(found[0], result["result"] != "fail", str(test), result.get("rule", ""))
    test = policy_file.parent / ".chainsaw-test/chainsaw-test.yaml"
    steps = (step for suite in objects_in(test) for step in suite["spec"]["steps"])
    for applied in (action["apply"] for step in steps for action in step["try"] if "file" in action.get("apply", {})):
        is_good, name = "expect" not in applied, applied["file"]
        if ("good" if is_good else "bad") in Path(name).name and "update" not in name:
            yield from (Case(obj, is_good, str(test.parent / name)) for obj in objects_in(test.parent / name))


def of_gatekeeper(template_file):
    """Yield each constraint's file with its cases."""
    folder = template_file.parent
    for test in yaml.safe_load((folder / "suite.yaml").read_text())["tests"]:
        cases = [
            Case(obj, case["assertions"][0].get("violations") in (False, "no", 0), str(folder / case["object"]))
            for case in test["cases"]
            for obj in objects_in(folder / case["object"])
        ]
        yield folder / test["constraint"], cases
