"""Asking a real API server whether it agrees with our evaluator, through policies that only warn."""

import json
import math
import re
import secrets
from typing import NamedTuple

from tests.support.api import simple
from tests.support.waiting import eventually
from webhookd.cel.errors import CelError, CompileError
from webhookd.cel.meter import Meter
from webhookd.cel.program import Program
from webhookd.cel.values import NOTHING, Duration, Optional, Timestamp, Type, UInt

API = "/apis/admissionregistration.k8s.io/v1"
SUBJECT = simple(
    "Pod",
    "subject",
    {"app": "web", "example.com/tier": "db"},
    spec={
        "priority": 0,
        "automountServiceAccountToken": False,
        "activeDeadlineSeconds": 7,
        "containers": [
            {"name": "a", "image": "héllo:1", "args": ["x", "y", "x"], "ports": [{"containerPort": 80}]},
            {"name": "b", "image": "b", "resources": {"limits": {"cpu": "500m", "memory": "1Gi"}}},
        ],
    },
)
# The API server passes on 4,096 characters of warnings, of 256 each.
ERRORS_AT_ONCE, VALUES_AT_ONCE = 12, 100


class Comparison(NamedTuple):
    rejected: dict  # by the API server's compiler, with its reason
    disagreements: list
    values: int
    errors: int


def native(kind, name, spec):
    kind = f"ValidatingAdmission{kind}"
    return {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def collection_of(obj):
    return f"{API}/{obj['kind'].lower().replace('policy', 'policie' if obj['kind'].endswith('y') else 'policy')}s"


def literal(value):
    """Return CEL for an equal value, or None for a library's own type."""
    kind = type(value)
    if kind in (list, dict):
        items = [[item] for item in value] if kind is list else value.items()
        parts = [list(map(literal, item)) for item in items]
        if any(None in part for part in parts):
            return None
        return ("[%s]" if kind is list else "{%s}") % ", ".join(": ".join(f"dyn({x})" for x in part) for part in parts)
    if kind is Optional:
        return "optional.none()" if value is NOTHING else (inner := literal(value.value)) and f"optional.of({inner})"
    if kind is float:
        return None if math.isnan(value) else f"double('{value!r}')"
    writers = {
        UInt: lambda: f"{int(value)}u",
        bytes: lambda: "b'" + "".join(f"\\x{byte:02x}" for byte in value) + "'",
        str: lambda: json.dumps(value, ensure_ascii=False),
        Duration: lambda: f"duration('{value.nanos}ns')",
        Timestamp: lambda: f"(timestamp({value.nanos // 10**9}) + duration('{value.nanos % 10**9}ns'))",
        Type: lambda: value.name if value.name in ("int", "uint", "double", "string", "bool", "list", "map") else None,
    }
    return json.dumps(value) if value is None or kind in (bool, int) else writers.get(kind, lambda: None)()


def claim(expression, subject):
    """Return an expression that holds if the API server agrees, and whether it should raise."""
    try:
        value = Program(expression, {"object": None, "oldObject": None}).evaluate(
            {"object": subject, "oldObject": None}, Meter()
        )
    except (CelError, CompileError):
        return f"[dyn({expression})].size() == 1", True
    if expected := literal(value):
        return f"type(dyn({expression})) == type(dyn({expected})) && dyn({expression}) == dyn({expected})", False
    if type(value) is float:
        return f"dyn({expression}) != dyn({expression})", False
    return f"[dyn({expression})].size() == 1", False


def policy_for(name, claims):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
    validations = [
        {"expression": f"{index} >= 0 && {text}", "message": f"#{index}"} for index, text in enumerate(claims)
    ]
    validations.append({"expression": "false", "message": "ran"})
    constraints = {"resourceRules": [{**rule, "resourceNames": [name]}]}
    return native("Policy", name, {"matchConstraints": constraints, "validations": validations[::-1]})


def compare(api, namespace, expressions):
    subject = api.dry_run(SUBJECT, namespace).body
    claims = {expression: claim(expression, subject) for expression in expressions}
    rejected, batches, disagreements, made = {}, {}, [], []
    for some in batched(list(claims), VALUES_AT_ONCE):
        tried = policy_for("tried", [claims[expression][0] for expression in some])
        reply = api.call("POST", collection_of(tried) + "?dryRun=All", tried)
        for cause in [] if reply.ok else reply.body["details"]["causes"]:
            rejected[some[-int(re.search(r"\d+", cause["field"])[0])]] = cause["message"].rpartition("ERROR: ")[2]
    accepted = {
        raises: [text for text in claims if text not in rejected and claims[text][1] == raises]
        for raises in (False, True)
    }
    try:
        for some in [*batched(accepted[False], VALUES_AT_ONCE), *batched(accepted[True], ERRORS_AT_ONCE)]:
            batches[name := f"p{secrets.token_hex(3)}"] = some
            binding = native("PolicyBinding", name, {"policyName": name, "validationActions": ["Warn"]})
            for obj in (policy_for(name, [claims[expression][0] for expression in some]), binding):
                api.must("POST", collection_of(obj), obj)
                made.append(obj)
        for name, some in batches.items():
            asked = {**SUBJECT, "metadata": {**SUBJECT["metadata"], "name": name}}
            warnings = eventually(lambda asked=asked: api.dry_run(asked, namespace).warnings, 120)
            said = {
                int(found[1]): text for text in warnings if (found := re.search(r": (?:#|expression ')(\d+)", text))
            }
            disagreements += (
                f"{expression} => {said.get(index, 'a value')}; we claim {claims[expression]}"
                for index, expression in enumerate(some)
                if (index in said) != claims[expression][1]
            )
    finally:
        for obj in made:
            api.call("DELETE", f"{collection_of(obj)}/{obj['metadata']['name']}")
    return Comparison(rejected, disagreements, len(accepted[False]), len(accepted[True]))


def batched(items, size):
    return [items[start : start + size] for start in range(0, len(items), size)]
