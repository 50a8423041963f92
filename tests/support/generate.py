"""Seeded generators of JSON documents and of Pods that the API server finds valid."""

import copy

KEYS = ["a", "b", "name", "a/b", "m~n", "~1", "", "0", "-", "é"]
SCALARS = [None, True, False, 0, 1, 1.0, 1.5, -1, 2**70, "", "a", "b", "1", "<>"]


def document(random, depth=3):
    roll = random.random()
    if depth == 0 or roll < 0.25:
        return random.choice(SCALARS)
    if roll < 0.6:
        return {random.choice(KEYS): document(random, depth - 1) for _ in range(random.randrange(5))}
    if roll < 0.75:
        return [{"name": random.choice("abcde"), "a": document(random, depth - 1)} for _ in range(random.randrange(6))]
    return [document(random, depth - 1) for _ in range(random.randrange(7))]


def edited(random, value):
    if random.random() < 0.08:
        return document(random, 2)
    if isinstance(value, dict):
        kept = {key: edited(random, item) for key, item in value.items() if random.random() > 0.15}
        return kept | ({random.choice(KEYS): document(random, 2)} if random.random() < 0.3 else {})
    if isinstance(value, list):
        items = [edited(random, item) for item in value if random.random() > 0.2]
        while random.random() < 0.4:
            items.insert(random.randint(0, len(items)), document(random, 2))
        if random.random() < 0.15:
            random.shuffle(items)
        return items
    return copy.deepcopy(value)


IMAGES = ["nginx", "nginx:latest", "nginx:1.29", "registry.example.com/a/b:1", "registry.example.com.other.test/a:1"]
IMAGES += ["localhost:5000/app@sha256:" + "a" * 64, "registry.example.com/app"]
SYSCTLS = [
    "kernel.shm_rmid_forced",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_wmem",
    "net.ipv4.tcp_keepalive_time",
    "kernel.msgmax",
]
SYSCTLS += ["net.ipv4.ip_local_reserved_ports", "net.ipv4.tcp_fin_timeout", "net.ipv4.tcp_notsent_lowat"]
PROFILES = [{"type": "RuntimeDefault"}, {"type": "Unconfined"}, {"type": "Localhost", "localhostProfile": "p"}]
SHARED_SETTINGS = {
    "runAsNonRoot": [True, False, None],
    "runAsUser": [0, 1000],
    "seccompProfile": [*PROFILES, None],
    "appArmorProfile": PROFILES,
    "seLinuxOptions": [
        {"type": "container_t"},
        {"type": "container_engine_t"},
        {"type": "spc_t"},
        {"user": "u"},
        {"role": "r"},
        {"level": "s0"},
    ],
}
CONTAINER_SETTINGS = SHARED_SETTINGS | {
    "privileged": [True, False],
    "allowPrivilegeEscalation": [True, None],
    "procMount": ["Default", "Unmasked"],
    "capabilities": [
        None,
        {"drop": ["all"]},
        *({"drop": ["ALL"], "add": [name]} for name in ("NET_BIND_SERVICE", "CHOWN", "NET_RAW")),
    ],
}
VOLUMES = [
    {"emptyDir": {}},
    {"hostPath": {"path": "/"}},
    {"nfs": {"server": "s", "path": "/"}},
    {"secret": {"secretName": "s"}},
    {},
]


def varied_pod(random):
    """Starts from a Pod that is `restricted`, and strays in a few places."""

    def rarely(chance=0.06):
        return random.random() < chance

    def vary(context, settings):
        context |= {name: copy.deepcopy(random.choice(values)) for name, values in settings.items() if rarely(0.04)}
        if context.get("privileged"):
            context["allowPrivilegeEscalation"] = True
        if context.get("procMount") == "Unmasked":
            spec["hostUsers"] = False
        return {name: value for name, value in context.items() if value is not None}

    def container(name):
        context = vary({"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}, CONTAINER_SETTINGS)
        made = {"name": name, "image": random.choice(IMAGES), "securityContext": context}
        if rarely():
            port = 8000 + ord(name)
            made["ports"] = [{"containerPort": port, **random.choice([{}, {"hostPort": port}])}]
        if name != "i" and rarely():
            handler = {
                random.choice(["httpGet", "tcpSocket"]): {"port": 80, "host": random.choice(["", "example.com"])}
            }
            made |= random.choice(
                [{"livenessProbe": handler}, {"startupProbe": handler}, {"lifecycle": {"preStop": handler}}]
            )
        sizes = [
            {},
            {"limits": {"memory": "64Mi"}},
            {"requests": {"memory": "2Gi", "cpu": 1}},
            {"limits": {"memory": "8Gi", "cpu": "50m"}},
        ]
        return made | {"resources": random.choice(sizes)}

    spec, annotations = {}, {}
    spec["securityContext"] = vary({"runAsNonRoot": True, "seccompProfile": PROFILES[0]}, SHARED_SETTINGS)
    spec["containers"] = [container(name) for name in "ab"[: random.randint(1, 2)]]
    spec["initContainers"] = [container("i")] if rarely(0.3) else []
    if rarely(0.2):
        spec["volumes"] = [{"name": "v", **random.choice(VOLUMES)}]
    if rarely(0.03):
        spec["hostUsers"] = False
    if "hostUsers" not in spec and rarely():
        spec[random.choice(["hostNetwork", "hostPID", "hostIPC"])] = True
    elif rarely(0.1):
        spec["securityContext"]["sysctls"] = [{"name": random.choice(SYSCTLS), "value": "1"}]
    if "appArmorProfile" not in str(spec) and rarely():
        annotations["container.apparmor.security.beta.kubernetes.io/a"] = random.choice(
            ["unconfined", "runtime/default", "localhost/p"]
        )
    if rarely(0.05):
        host = {"windowsOptions": {"hostProcess": rarely(0.5)}}
        spec = {
            "os": {"name": "windows"},
            "securityContext": {"runAsNonRoot": rarely(0.7), **host},
            "hostNetwork": host["windowsOptions"]["hostProcess"],
        }
        spec["containers"], annotations = [{"name": "a", "image": "nginx"}], {}
    labels = random.choice([{}, {"team": "shop"}, {"team": "shop", "tier": "batch"}, {"team": "Shop"}])
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "web", "labels": labels, "annotations": annotations},
        "spec": spec,
    }
