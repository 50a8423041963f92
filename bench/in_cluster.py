"""What needs an API server: the time added to a write, the start, and memory."""

import copy
import json
import time
from statistics import median

from bench.bodies import BAD, GOOD
from bench.servers import CONTENDERS, Endpoint, entry_path
from tests.support.api import simple
from tests.support.installation import VALIDATING, Installation
from tests.support.waiting import eventually
from webhookd.loading.sources import load
from webhookd.pki.keyring import encode_base64
from webhookd.registration.planning import plan_gates

POD_RULE = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
CEL = [
    "'team' in object.metadata.labels",
    "variables.all.all(c, c.image.startsWith('registry.example.com/'))",
    "variables.all.all(c, !c.?securityContext.?privileged.orValue(false))",
    "variables.all.all(c, c.?resources.?limits.?memory.hasValue())",
]


def as_manifest(review, judge):
    pod = copy.deepcopy(review["request"]["object"])
    return {**pod, "metadata": {"name": "web", "labels": {**pod["metadata"]["labels"], "judge": judge}}}


def register(api, name, endpoint, authority, gate=None):
    selector = {"matchLabels": {"judge": name}}
    if endpoint is None:
        containers = {"name": "all", "expression": "object.spec.containers + object.spec.?initContainers.orValue([])"}
        spec = {
            "matchConstraints": {"resourceRules": [POD_RULE], "objectSelector": selector},
            "variables": [containers],
        }
        api.create(
            simple(
                "ValidatingAdmissionPolicy", name, spec=spec | {"validations": [{"expression": each} for each in CEL]}
            )
        )
        api.create(
            simple("ValidatingAdmissionPolicyBinding", name, spec={"policyName": name, "validationActions": ["Deny"]})
        )
        return
    target = {
        "url": f"https://127.0.0.1:{endpoint.port}{endpoint.path.partition('?')[0]}",
        "caBundle": encode_base64(authority.pem),
    }
    entry = {"name": f"{name}.example.com", "clientConfig": target, "rules": [POD_RULE], "objectSelector": selector}
    entry |= {"sideEffects": "None", "admissionReviewVersions": ["v1"]}
    entries = [
        entry | {"name": f"e{number}.{entry['name']}", "matchConditions": [{"name": "gate", "expression": text}]}
        for number, text in enumerate(gate or ())
    ]
    api.create(simple(VALIDATING, name, webhooks=entries or [entry]))


def gate_of(source):
    """Return its witness's condition, if it has a witness, and then the gate."""
    entries = load([CONTENDERS / source]).entries[:1]
    plan = plan_gates(entries)
    return [*(witness.expression for witness in plan.witnesses.values()), plan.expressions[entries[0].key]]


def write_milliseconds(plane, judges, gates, authority, writes):
    """The median dry-run create under each judge, and under none, taken in turn."""
    namespace = plane.new_namespace()
    plane.api.create(simple("ServiceAccount", GOOD["request"]["object"]["spec"]["serviceAccountName"]), namespace)
    for name, endpoint in judges.items():
        register(plane.api, name, endpoint, authority, gates.get(name))
        eventually(lambda name=name: "denied" in plane.api.dry_run(as_manifest(BAD, name), namespace).message)
    pods = {name: as_manifest(GOOD, name) for name in ("none", *judges)}
    times = {name: [] for name in pods}
    for _ in range(writes):
        for name, pod in pods.items():
            started = time.perf_counter()
            reply = plane.api.dry_run(pod, namespace)
            times[name].append((time.perf_counter() - started) * 1000)
            assert reply.ok, reply.message
    return {name: median(each) for name, each in times.items()}


def start_and_memory(plane, folder, name, body_file, reviews):
    """Seconds to ready with the Secret there, five times; then MiB after a tenth of the reviews and after all."""
    site, source, starts = Installation(plane, folder), CONTENDERS / name, []
    try:
        (leader,) = site.start(source, count=1)
        for _ in range(5):
            started, replica = time.monotonic(), site.spawn(source)
            eventually(lambda replica=replica: replica.ready, every=0.02)
            starts.append(time.monotonic() - started)
            replica.kill()
        endpoint, sent, memory = Endpoint(leader.process.pid, leader.port, entry_path(source)), 0, []
        for goal in (reviews // 10, reviews):
            while sent < goal:
                sent += endpoint.load(body_file, 3).requests
            memory.append(endpoint.mebibytes)
        return starts, memory
    finally:
        site.close()


def memory_with_policies(plane, folder, count):
    """Return the MiB of a leader that enforces `count` policies: built-ins, CEL rules and Python in equal parts."""
    site = Installation(plane, folder)
    try:
        (leader,) = site.start(*many_policies(site, count), count=1)
        assert len(leader.status["policies"]) == count
        assert leader.answer("/validate", GOOD)["allowed"]
        return Endpoint(leader.process.pid, leader.port, "").mebibytes
    finally:
        site.close()


def many_policies(site, count):
    """Each ten of them are for one team's namespace."""
    items, python = [], "from webhookd import validate\n"
    for number in range(count):
        scope = {"name": f"p{number}", "namespaces": [f"team-{number // 10}"]}
        if number % 3 == 0:
            python += f"@validate('pods', **{scope})\ndef p{number}(request):\n"
            python += f"    if 'banned-{number}' in request.labels:\n        yield 'no'\n"
        elif number % 3 == 1:
            rule = {"expression": f"object.spec.containers.all(c, !c.image.endsWith(':bad{number}'))"}
            items.append({"use": "cel", "resources": ["pods"], "with": {"validations": [rule]}, **scope})
        else:
            items.append({"use": "required-labels", "with": {"keys": ["team"]}, **scope})
    return site.source(python), site.source(json.dumps({"policies": items}), ".yaml")
