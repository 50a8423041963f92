"""The four checks, shared by every Python contender so that only the frameworks differ."""


def containers(pod):
    return [*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]]


def team(pod):
    return [] if "team" in pod["metadata"].get("labels", ()) else ["add a team label"]


def registry(pod):
    return [
        f"{c['name']}: untrusted image" for c in containers(pod) if not c["image"].startswith("registry.example.com/")
    ]


def unprivileged(pod):
    return [f"{c['name']}: privileged" for c in containers(pod) if c.get("securityContext", {}).get("privileged")]


def memory_limit(pod):
    return [
        f"{c['name']}: no memory limit"
        for c in containers(pod)
        if "memory" not in c.get("resources", {}).get("limits", ())
    ]


CHECKS = (team, registry, unprivileged, memory_limit)


def violations(pod):
    return [message for check in CHECKS for message in check(pod)]
