"""Every built-in with varied parameters, and seeded writes for each: good, bad, odd and huge."""

import copy
import json
from functools import partial

from tests.support.api import pod, simple
from tests.support.built_in_cases import binding, ingress, replicated, service
from tests.support.generate import CONTAINER_SETTINGS, PROFILES, SHARED_SETTINGS, SYSCTLS, VOLUMES
from tests.support.odd_pods import AGENT, HARDENED, MUTATORS, PROXY, odd_pod
from tests.support.registry import ANY_KEY
from tests.support.reviews import review
from webhookd import library
from webhookd.admission.review import decode_review
from webhookd.cel.meter import Meter
from webhookd.cel.program import Program
from webhookd.engine.cel_inputs import REVIEW_INPUTS, Inputs
from webhookd.kube.decoding import decode_object
from webhookd.loading.sources import load
from webhookd.registration.planning import plan_gates

DIGEST = "@sha256:" + "a" * 64
HOSTS = ["", "", "docker.io/", "corp.test/", "corp.test/", "Corp.Test/", "corp.test:5000/", "corp.test.evil.test/"]
HOSTS += [
    "registry-1.docker.io/",
    "docker.io:443/",
    "index.docker.io:0443/",
    "localhost/",
    "eu.cr.test/",
    "a.eu.cr.test/",
    "a_b.c/",
    "mirror.test/",
]
PATHS = [
    "nginx",
    "nginx",
    "library/nginx",
    "team/app",
    "team",
    "team-b/app",
    "team/app/x",
    "hub/nginx",
    "App",
    "a//b",
    "auto",
]
TAGS = ["", ":1", ":1", ":1.2-b", ":latest", DIGEST, f":latest{DIGEST}", ":", "@sha256:ab", ":5000/x"]
LABELS = [None, "", "shop", "shop", "Shop", "false", "true", "a" * 63]
AMOUNTS = ["0", "1m", "100m", "64Mi", "1Gi", "4Gi", "4294967297", "5G", "1e3", "1e1000"]
HOST_PATHS = [
    "/",
    "/run",
    "/var/run/",
    "//run",
    "/run/./containerd",
    "/run/docker.sock",
    "/var/log",
    "/x.sock",
    "/run/a",
]
USERS = [("ada", ["staff"])] * 6 + [("root", []), ("bo", ["keepers"]), ("system:node:a", ["system:nodes"])]
USERS += [(f"system:serviceaccount:kube-system:{name}", []) for name in ("replicaset-controller", "node-controller")]
CEL_RULES = {
    "variables": [{"name": "all", "expression": "object.spec.containers + object.spec.?initContainers.orValue([])"}],
    "validations": [
        {"expression": "variables.all.all(c, !c.image.endsWith(':latest'))", "field": "spec.containers"},
        {"expression": "object.metadata.labels['team'] != 'Shop'", "messageExpression": "object.spec.dnsPolicy"},
    ],
}


def policies_by_built_in():
    """Return a list of policies for each `use`."""
    registries = [["corp.test"], ["docker.io"], ["docker.io/library", "corp.test/team"], ["docker.io/library/nginx"]]
    registries += [["docker.io/team", "*.cr.test"], ["*.docker.io", "docker.io/team/app", "localhost"]]
    rewrites = [("docker.io", "mirror.test/hub"), ("corp.test/team", "mirror.test"), ("docker.io/team", "mirror.test")]
    rewrites += [("docker.io/library/nginx", "corp.test"), ("docker.io", "registry-1.docker.io")]
    signed = [["corp.test/team-b", "localhost"], ["docker.io"], ["docker.io/library/nginx", "corp.test:5000/hub"]]
    sized = {"requests": ["memory"], "limits": ["memory"], "max": {"memory": "4Gi", "cpu": 0.5}}
    versions = ("v1.30", "v1.34", "latest")
    made = [
        library.pod_security(level=level, version=version)
        for level in ("baseline", "restricted")
        for version in versions
    ]
    made += [library.pod_security(level="restricted", skip=["host-namespaces", "volume-types"], allow_existing=False)]
    made += (library.allowed_registries(registries=names) for names in registries)
    made += (library.rewrite_registry(from_=source, to=target, reinvoke=False) for source, target in rewrites)
    made += (library.verify_images(images=names, keys=[ANY_KEY], reinvoke=False) for names in signed)
    made += [library.pinned_images(), library.pinned_images(require="digest", mode="warn")]
    for required in (library.required_labels, library.required_annotations):
        made += [required(keys=["team"]), required(keys=["keep"], patterns={"team": "[a-z]*|Sh"}, operations=["*"])]
    made += [library.required_resources(**sized), library.required_resources(max={"memory": "1Gi"})]
    made += [
        library.protect_deletion(label="keep"),
        library.protect_deletion(label="keep", users=["root"], groups=["keepers"]),
    ]
    made += [
        library.required_probes(),
        library.required_probes(probes=["liveness", "startup"]),
        library.required_probes(probes=["liveness", "startup"], require="any"),
        library.read_only_root(),
    ]
    made += [library.drop_capabilities(), library.drop_capabilities(allow=["cap_chown"]), library.https_ingress()]
    made += [
        library.no_runtime_sockets(),
        library.no_runtime_sockets(paths=["/x.sock"]),
        library.no_default_namespace(),
    ]
    made += [library.service_types(), library.service_types(allow=["NodePort"], external_ips=["10.0.0.1"])]
    made += [
        library.no_cluster_admin(),
        library.replica_limits(min=2, max=5),
        library.replica_limits(min=1, allow_zero=False),
    ]
    made += (library.cel(**CEL_RULES, resources=["pods"], allow_existing=allow) for allow in (False, True))
    made += (make(reinvoke=False) for make in MUTATORS if make.func is not library.rewrite_registry)
    made += [library.default_labels(labels={"team": "a"}, operations=["CREATE", "UPDATE"], reinvoke=False)]
    on_deployments = partial(library.default_fields, resources=["deployments"], reinvoke=False)
    made += [on_deployments(fields={"spec": {"minReadySeconds": 7}, "metadata": {"labels": {"team": "a"}}})]
    always = [{"path": "spec.containers[*].imagePullPolicy", "value": "'Always'"}]
    made += [library.cel_patch(resources=["pods"], when="size(object.spec.containers) < 3", set=always, reinvoke=False)]
    grouped = {}
    for policy in made:
        grouped.setdefault(policy.body.built_in.function.replace("_", "-"), []).append(policy)
    return grouped


class Gated:
    """One policy, with the entry that judges its writes directly and that entry's gate."""

    def __init__(self, policy, entry=0):
        self.policy, self.policy_set = policy, load([policy])
        self.entry = self.policy_set.entries[entry]
        self.expression = plan_gates(self.policy_set.entries).expressions[self.entry.shared.hash]
        self._program = Program(self.expression, REVIEW_INPUTS)

    def is_open(self, sent):
        return self._program.evaluate(Inputs(sent, meter := Meter(), {}, {}), meter)


def as_review(obj, old=None, resource="pods", user=USERS[0], **request):
    sent = review(obj, old, resource, userInfo={"username": user[0], "groups": user[1]}, **request)
    return decode_review(json.dumps(sent).encode())


def good_pod(random):
    """Every policy above but those on other registries has nothing to say about it."""

    def container(name):
        context = {**HARDENED, "readOnlyRootFilesystem": True}
        amounts = {"cpu": "100m", "memory": random.choice(["64Mi", "1Gi"]), "example.com/gpu": "1"}
        probes = {f"{probe}Probe": {"tcpSocket": {"port": 80}} for probe in ("liveness", "readiness", "startup")}
        made = {"name": name, "image": f"corp.test/team/app{random.choice([':1', DIGEST])}", "securityContext": context}
        return (
            made
            | {"resources": {"requests": amounts, "limits": dict(amounts)}}
            | ({} if name == "i" else probes | ({"restartPolicy": "Always"} if name == "s" else {}))
        )

    made = pod(
        labels={"team": "shop", "keep": "false"}, containers=list(map(container, "abcd"[: random.randint(1, 4)]))
    )
    made["metadata"]["annotations"] = {"team": "shop", "keep": "a", "a": "b"}
    made["spec"] |= {
        "initContainers": list(map(container, random.sample("is", random.randint(0, 2)))),
        "imagePullSecrets": [{"name": "s"}],
    }
    made["spec"] |= {
        "securityContext": {"fsGroup": 7},
        "hostUsers": random.random() < 0.5,
        "volumes": [{"name": "e", "emptyDir": {}}],
    }
    return copy.deepcopy(made)


def stray(random, made):
    """Change one thing, so that each check of a gate is at some time the only one that matters."""
    spec, choose = made["spec"], random.choice
    container = choose([*spec["containers"], *spec.get("initContainers", ()), *spec.get("ephemeralContainers", ())])
    holder, settings = choose([(container, CONTAINER_SETTINGS), (spec, SHARED_SETTINGS)])
    key, amounts = choose(list(settings)), choose([container, container, spec]).setdefault
    handler = {choose(["httpGet", "tcpSocket"]): {"port": 80, "host": choose(["", "a.test"])}}
    image = choose(HOSTS) + choose([*PATHS, "team/" + "a" * 251]) + choose(TAGS)
    volume = choose([*VOLUMES, {"hostPath": {"path": choose(HOST_PATHS)}}, {"image": {"reference": image}}])
    annotation = f"container.apparmor.security.beta.kubernetes.io/{container['name']}"
    context = holder.setdefault("securityContext", {})
    changes = [
        *[(context, key, settings[key] + [None] * 2)] * 4,
        (context, "windowsOptions", [{"hostProcess": True}]),
        (context, choose(["readOnlyRootFilesystem", "fsGroup", "seccompProfile"]), [None]),
        (spec.setdefault("securityContext", {}), "sysctls", [[{"name": name, "value": "1"}] for name in SYSCTLS]),
        (spec, choose(["hostNetwork", "hostPID", "hostIPC", "hostUsers"]), [True, None]),
        (spec, choose(["imagePullSecrets", "volumes"]), [None]),
        (spec, "volumes", [[{"name": "v", **volume}]]),
        (spec, "volumes", [[{"name": "v", **volume}]]),
        (spec, "os", [{"name": "windows"}]),
        (spec, "restartPolicy", ["Never"]),
        (container, choose(["livenessProbe", "readinessProbe", "startupProbe"]), [handler, handler, None]),
        (container, "lifecycle", [{"postStart": handler}, {"preStop": handler}]),
        (container, "ports", [[{"containerPort": 80, "hostPort": port}] for port in (0, 80)]),
        *[(container, "image", [image])] * 3,
        (made["metadata"].setdefault("annotations", {}), annotation, ["unconfined", "localhost/p", "runtime/default"]),
        *[(made["metadata"].setdefault(choose(["labels", "annotations"]), {}), choose(["team", "keep", "a"]), LABELS)]
        * 2,
    ]
    if random.random() < 0.2:
        section = amounts("resources", {}).setdefault(choose(["requests", "limits"]), {})
        changes = [(section, choose(["cpu", "memory", "memory", "example.com/gpu"]), [*AMOUNTS, None, None, None])]
    parent, field, values = choose(changes)
    parent[field] = copy.deepcopy(choose(values))
    return without_empties(made)


def without_empties(value):
    """As the API server sends it."""
    if isinstance(value, dict):
        return {key: without_empties(item) for key, item in value.items() if item is not None and item != []}
    return list(map(without_empties, value)) if isinstance(value, list) else value


def any_pod(random):
    made, roll = good_pod(random), random.random()
    if roll < 0.1:
        made = decode_object(odd_pod(random))
    elif roll < 0.2:
        made["spec"]["initContainers"].insert(0, dict(PROXY, image=random.choice(["proxy:1", "proxy:1", "other:1"])))
        made["spec"]["containers"].append(dict(AGENT, image=random.choice(["agent:1", "agent:1", "other:1"])))
        made["spec"]["volumes"].append({"name": "v", "secret": {"secretName": "s"}})
        made["spec"][random.choice(["initContainers", "volumes", "containers"])].pop()
        made["spec"]["containers"] += [] if random.random() < 0.5 else [AGENT | {"image": "agent:1"}]
        made["spec"]["containers"] = list(
            {item["name"]: item for item in made["spec"]["containers"] or [AGENT]}.values()
        )
    elif roll < 0.205:
        made["spec"]["containers"] = [made["spec"]["containers"][0] | {"name": f"c{n}"} for n in range(120)]
    elif roll < 0.21:
        made["metadata"]["annotations"] |= {"team": "a" * 400 + "A"} | {f"a{number}": "" for number in range(120)}
    elif roll < 0.25:
        made["spec"]["securityContext"] |= {"runAsNonRoot": True, "seccompProfile": PROFILES[0]}
    elif roll < 0.35:
        made["spec"]["resources"] = {"requests": {"memory": "4Gi"}, "limits": {"memory": "4Gi"}}
    elif roll > 0.95:
        made["metadata"]["annotations"]["webhookd/pinned-latest"] = f"corp.test/team/app{DIGEST}"
    made = json.loads(json.dumps(made))
    for _ in range(random.choice([0, 1, 1, 1, 2, 3])):
        made = stray(random, made)
    return without_empties(made)


def any_object(random, resource):
    choose = random.choice
    if resource == "pods":
        return any_pod(random)
    hosts = ["a.test", "b.a.test", "c.b.a.test", "*.a.test", "test"]
    tls = [{"hosts": random.sample(hosts[:4], random.randint(0, 2))} for _ in range(random.randint(0, 2))]
    made = {
        "services": service(
            type=choose(["ClusterIP", "NodePort"]),
            externalIPs=random.sample(["10.0.0.1", "10.0.0.2"], choose([0, 0, 1, 2])),
        ),
        "ingresses": ingress("a", *random.sample([*hosts, None], random.randint(1, 2)), tls=tls),
        "rolebindings": binding(
            choose(["view", "cluster-admin"]), *random.sample("abc", random.randint(0, 3)), kind="RoleBinding"
        ),
        "deployments": replicated(random.randint(0, 7)),
        "namespaces": simple("Namespace"),
    }.get(resource, simple("ConfigMap"))
    made["metadata"]["labels"] = {"keep": choose(LABELS), "team": choose(LABELS)}
    if resource == "deployments":
        made["spec"]["minReadySeconds"] = choose([None, 3])
    return without_empties(made)


def resources_of(policy):
    if policy.name == "protect-deletion":
        return ["pods", "configmaps", "endpointslices", "replicasets", "namespaces"]
    names = [resource.plural for resource in policy.match.resources]
    return [name for name in names if name in ("pods", "services", "ingresses", "rolebindings", "deployments")][:1]


def any_write(random, policy):
    """Return the object, the old object, and the resource with its subresource."""
    resource = random.choice(resources_of(policy))
    obj, roll = any_object(random, resource), random.random()
    if policy.name == "protect-deletion":
        obj["metadata"].setdefault("labels", {})["keep"] = random.choice(["true", "true", "false", ""])
        obj["metadata"] |= random.choice(
            [{}, {}, {"ownerReferences": [{"name": "a", "uid": "a", "kind": "A", "apiVersion": "a/v1"}]}]
        )
    if roll < (0.5 if policy.name == "protect-deletion" else 0.03):
        return None, obj, resource
    if roll < 0.6:
        return obj, None, resource
    old, subresource = copy.deepcopy(obj), ""
    change = random.choice(["label", "keep", "finalizer", "both", "other", "other", "ephemeralcontainers", "resize"])
    if change in ("finalizer", "both"):
        old["metadata"]["finalizers"] = ["example.com/a"]
    if change in ("label", "keep", "both"):
        obj["metadata"].setdefault("labels", {})["x" if change == "label" else random.choice(["keep", "team"])] = (
            random.choice(LABELS)
        )
    elif change != "finalizer" and resource != "pods":
        obj = any_object(random, resource) | {key: old[key] for key in ("roleRef",) if key in old}
    elif change == "other":
        obj = stray(random, obj)
    elif change == "ephemeralcontainers":
        added = {key: any_pod(random)["spec"]["containers"][0].get(key) for key in ("image", "securityContext")}
        obj["spec"]["ephemeralContainers"], subresource = [{"name": "debug", **added}], change
    elif change == "resize":
        amounts, subresource = {"cpu": "100m", "memory": random.choice(AMOUNTS[3:8]), "example.com/gpu": "1"}, change
        obj["spec"]["containers"][0]["resources"] = {"requests": amounts, "limits": amounts}
    return without_empties(obj), old, f"{resource}/{subresource}".rstrip("/")
