"""Seeded generators of valid Pods that are not ordinary, and of workloads."""

from functools import partial

from tests.support.api import pod
from tests.support.generate import varied_pod
from tests.support.reviews import deployment
from webhookd import library

PROXY = {"name": "proxy", "image": "proxy:1", "restartPolicy": "Always", "resources": {"limits": {"memory": "128Mi"}}}
AGENT = {"name": "agent", "image": "agent:1", "volumeMounts": [{"name": "v", "mountPath": "/v"}]}
AGENT["ports"] = [{"containerPort": 8097, "hostPort": 8097}]
HARDENED = {"allowPrivilegeEscalation": False, "runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
HARDENED |= {"appArmorProfile": {"type": "Localhost", "localhostProfile": "q"}, "capabilities": {"drop": ["ALL"]}}
MUTATORS = [
    partial(library.default_labels, labels={"team": "unowned"}, annotations={"a": "b"}),
    partial(library.default_resources, requests={"cpu": "100m", "memory": "128Mi"}, limits={"memory": "512Mi"}),
    partial(library.default_resources, name="gpus", requests={"example.com/gpu": 1}),
    partial(library.rewrite_registry, from_="docker.io", to="mirror.example.com/hub"),
    partial(library.inject_container, name="proxy", init_containers=[PROXY]),
    partial(library.inject_container, containers=[AGENT], volumes=[{"name": "v", "secret": {"secretName": "s"}}]),
    partial(
        library.default_fields,
        fields={"spec": {"imagePullSecrets": [{"name": "s"}], "securityContext": {"fsGroup": 7}, "hostUsers": False}},
        containers={"securityContext": HARDENED, "readinessProbe": {"exec": {"command": ["true"]}}},
    ),
]


def odd_pod(random):
    made = varied_pod(random)
    spec, first = made["spec"], made["spec"]["containers"][0]
    oddity = random.choice(["mirror", "budget", "job", "name", "auto", "hub", "gpu", "port", "admin", "plain", None])
    if oddity == "mirror":
        made["metadata"]["annotations"]["kubernetes.io/config.mirror"], spec["nodeName"] = "a", "node"
        spec["volumes"] = []
    elif oddity == "budget" and "os" not in spec:
        for container in (*spec["containers"], *spec["initContainers"]):
            container["resources"] = random.choice([{}, {"requests": {"memory": "30Mi"}}])
        sections = random.choice([["limits"], ["requests"], ["limits", "requests"]])
        spec["resources"] = {
            section: {"memory": memory} for memory in [random.choice(["100Mi", "1Gi"])] for section in sections
        }
    elif oddity == "job":
        spec["restartPolicy"] = random.choice(["Never", "OnFailure"])
    elif oddity == "name" and not made["metadata"]["annotations"]:
        first["name"] = random.choice(["agent", "proxy"])
    elif oddity in ("auto", "hub"):
        first["image"] = "auto" if oddity == "auto" else "registry-1.docker.io/library/nginx:1"
    elif oddity == "gpu":
        first["resources"] = {"limits": {"example.com/gpu": 2}}
    elif oddity == "port":
        first["ports"] = [{"containerPort": 8097, "hostPort": 8097}]
    elif oddity == "admin" and "os" not in spec:
        first["securityContext"] = random.choice([{"privileged": True}, {"capabilities": {"add": ["CAP_SYS_ADMIN"]}}])
    elif oddity == "plain":
        return random.choice([pod(), pod(os={"name": "windows"}), pod(securityContext={"runAsUser": 0})])
    return made


def varied_workload(random, kind, number, namespace):
    template = pod(hostNetwork=random.random() < 0.3)
    template["spec"]["containers"][0]["resources"] = random.choice([{}, {"limits": {"memory": "1Gi"}}])
    template["metadata"] |= random.choice([{}, {"annotations": {"a": "b"}}, {"finalizers": ["example.com/keep"]}])
    if random.random() < 0.5:
        template["spec"]["volumes"] = [{"name": "data", "emptyDir": {}}, {"name": "scratch", "emptyDir": {}}]
        template["spec"]["initContainers"] = [{"name": "first", "image": "a:1"}]
    toleration = {"key": "node.kubernetes.io/not-ready", "operator": "Exists", "effect": "NoExecute"}
    # A new Node is tainted as not ready.
    template["spec"]["tolerations"] = [toleration | {"effect": "NoSchedule"}]
    template["spec"]["tolerations"] += random.choice([[], [toleration | {"tolerationSeconds": 7}]])
    made = deployment(template, f"w{number}", kind)
    longest = {"Deployment": 70, "DaemonSet": 70, "Job": 60}.get(kind, 45)
    made["metadata"] = {"name": f"w{number}-".ljust(random.choice([6, longest]), "a"), "namespace": namespace}
    spec = made["spec"]["jobTemplate"]["spec"] if kind == "CronJob" else made["spec"]
    if kind == "StatefulSet":
        claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        spec |= random.choice([{}, {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}]}])
        spec |= {"serviceName": "db"} | random.choice([{}, {"ordinals": {"start": 3}}])
    elif "Job" in kind:
        indexed = {"completionMode": "Indexed", "completions": 1}
        manual = {"manualSelector": True, "selector": {"matchLabels": {"app": f"w{number}"}}}
        spec |= random.choice(
            [{}, indexed, indexed | {"backoffLimitPerIndex": 1}, *([manual] if kind == "Job" else [])]
        )
    return made
