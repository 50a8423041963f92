"""Fifty ordinary Pod validators, half of them in Python, and a large Pod that they all allow."""

import json

from tests.support.api import pod

_IN_PYTHON = [
    "if 'team' not in request.labels:\n        yield 'NUMBER'",
    "yield from (c.name for c in Pod(request.object).all_containers if c.image.startswith('badNUMBER.test/'))",
    "for c in request.object['spec']['containers']:\n        for e in c.get('env', []):\n"
    "            if e['name'].upper().endswith('_SECRETNUMBER') and 'value' in e:\n                yield 'no'",
    "return [c.name for c in Pod(request.object).spec.containers if any(p.hostPort == NUMBER for p in c.ports)]",
    "for c in Pod(request.object).spec.containers:\n"
    "        if parse_quantity(c.resources.limits['memory']) > parse_quantity('1NUMBERGi'):\n            yield 'no'",
]
_IN_CEL = [
    "object.spec.containers.all(c, c.?env.orValue([]).all(e, !e.name.startsWith('DEBUGNUMBER_')))",
    "object.spec.containers.all(c, !c.image.endsWith(':badNUMBER'))",
    "object.spec.?volumes.orValue([]).all(v, !has(v.hostPath) || v.hostPath.path != '/NUMBER')",
    "object.spec.containers.all(c, c.?ports.orValue([]).all(p, p.containerPort != NUMBER))",
]
_BUILT_INS = [
    {"use": "pod-security", "with": {"level": "baseline"}},
    {"use": "pinned-images"},
    {"use": "allowed-registries", "with": {"registries": ["corp.test"]}},
    {"use": "required-resources", "with": {"limits": ["memory"]}},
    {"use": "no-runtime-sockets"},
]
_CONTAINER = {
    "image": "corp.test/shop/web:1",
    "env": [{"name": f"SETTING_{number}", "value": "a"} for number in range(30)],
    "ports": [{"containerPort": 8080}],
    "resources": {"limits": {"memory": "1Gi"}},
}
LARGE_POD = pod(labels={"team": "shop"}, containers=[{"name": f"c{number}", **_CONTAINER} for number in range(5)])


def fifty_validators(folder):
    """Return the two sources."""
    text = (
        "from webhookd import validate\nfrom webhookd.kinds import Pod\nfrom webhookd.library import parse_quantity\n"
    )
    for number in range(1, 26):
        body = _IN_PYTHON[number % 5].replace("NUMBER", str(number))
        text += f"@validate('pods')\ndef python_{number}(request):\n    {body}\n"
    rules = [
        {"use": "cel", "name": f"cel-{number}", "resources": ["pods"]}
        | {"with": {"validations": [{"expression": _IN_CEL[number % 4].replace("NUMBER", str(number))}]}}
        for number in range(1, 21)
    ]
    (python := folder / "many_rules.py").write_text(text)
    (others := folder / "many_rules.yaml").write_text(json.dumps({"policies": [*_BUILT_INS, *rules]}))
    return python, others
