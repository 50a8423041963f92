"""For each of the smaller built-ins: its parameters, an object that it allows, and one that it refuses."""

from tests.support.api import pod, simple
from tests.support.reviews import deployment


def with_container(**fields):
    return pod(containers=[{"name": "web", "image": "a:1", **fields}])


def ingress(name, *hosts, **spec):
    return simple("Ingress", name, spec={"rules": [{"host": host} for host in hosts], **spec})


def binding(role, *users, kind="ClusterRoleBinding"):
    subjects = [{"kind": "User", "name": user, "apiGroup": "rbac.authorization.k8s.io"} for user in users]
    return simple(kind, roleRef={"kind": "ClusterRole", "name": role}, subjects=subjects)


def service(**spec):
    return simple("Service", spec={"ports": [{"port": 80}], **spec})


def replicated(count):
    made = deployment(pod())
    made["spec"]["replicas"] = count
    return made


def host_path(path):
    return pod(volumes=[{"name": "v", "hostPath": {"path": path}}])


def annotated(value):
    return pod() | {"metadata": {"name": "web", "annotations": {"runbook": value}}}


def dropping(*added):
    return with_container(securityContext={"capabilities": {"drop": ["ALL"], "add": list(added)}})


CASES = {
    "required-probes": ({}, with_container(readinessProbe={"tcpSocket": {"port": 80}}), pod()),
    "read-only-root": ({}, with_container(securityContext={"readOnlyRootFilesystem": True}), pod()),
    "drop-capabilities": ({"allow": ["CHOWN"]}, dropping("CHOWN"), dropping("NET_RAW")),
    "required-annotations": ({"patterns": {"runbook": "https://.+"}}, annotated("https://a"), annotated("ask")),
    "service-types": ({"externalIps": ["10.0.0.1"]}, service(externalIPs=["10.0.0.1"]), service(type="NodePort")),
    "no-runtime-sockets": ({}, host_path("/var/log"), host_path("//var/./run/")),
    "no-cluster-admin": ({}, binding("view", "ada"), binding("cluster-admin", "ada", kind="RoleBinding")),
    "https-ingress": ({}, *(ingress("a", host, tls=[{"hosts": ["*.a.test"]}]) for host in ("b.a.test", "c.b.a.test"))),
    "replica-limits": ({"min": 2, "max": 5}, replicated(2), replicated(6)),
    "allowed-registries": ({"registries": ["*-x.a.test"]}, pod(image="eu-x.a.test/a"), pod(image="b.eu-x.a.test/a")),
}
