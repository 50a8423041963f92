"""What a cluster needs in order to start does not wait for webhookd."""

from tests.support.api import crd, path_of, pod, simple
from tests.support.installation import FORBIDDEN, TEAM
from tests.support.reviews import deployment
from tests.support.waiting import eventually

AS_API_SERVER = {"Impersonate-User": "system:apiserver", "Impersonate-Group": "system:masters"}


def test_with_no_replica_the_control_planes_own_writes_pass_and_no_others(site):
    source = site.source("""
        from webhookd import mutate, validate

        marked = {"object_selector": {"cold-start": "test"}}
        wide = validate("*", name="wide", **marked)(lambda request: "no")
        named = validate("services", "endpointslices", "leases", "clusterroles", name="named", **marked)(print)
        changing = mutate("endpoints", "serviceaccounts", "namespaces", name="changing", **marked)(print)
    """)
    site.stop(site.start(source, "--excluded-namespaces=", count=1)[0])
    labels = {"cold-start": "test"}
    for obj, namespace in (
        (simple("Service", labels=labels, spec={"ports": [{"port": 443}]}), "default"),
        (simple("Endpoints", labels=labels), "default"),
        (simple("EndpointSlice", labels=labels, addressType="IPv4"), "default"),
        (simple("ConfigMap", labels=labels), "kube-system"),
        (simple("ClusterRole", labels=labels), ""),
        (simple("Namespace", labels=labels), ""),
    ):
        statuses = [site.api.dry_run(obj, namespace, headers).status for headers in (AS_API_SERVER, None)]
        assert statuses == [201, 500], obj["kind"]
    for kind in ("Lease", "ServiceAccount"):
        namespaces = ("kube-system", "kube-node-lease", "default")
        assert [site.api.dry_run(simple(kind, labels=labels), name).status for name in namespaces] == [201, 201, 500]


def test_doctor_names_what_cannot_be_exempt(site):
    agent = deployment(pod(volumes=[{"name": "cni", "hostPath": {"path": "/etc/cni/net.d"}}]), "cni", "DaemonSet")
    site.api.create(agent, site.workloads)
    site.api.create(pod(automountServiceAccountToken=False, serviceAccountName=site.name), site.namespace)
    source = site.source(
        "from webhookd import validate\nnodes = validate('nodes', name='nodes', object_selector={'a': 'b'})(print)"
    )
    site.start(TEAM, source, "--excluded-namespaces=", count=1)
    done = site.command("doctor")
    site.api.delete("DaemonSet", "cni", site.workloads)
    assert done.returncode == 0
    for words in (
        "a policy is on nodes, so a new node cannot register",
        f"add {site.workloads} to the value excludedNamespaces",
        "add kube-system to the value excludedNamespaces",
        f"{site.namespace} is also used by others, such as the Pod web",
    ):
        assert words in done.stdout


def test_a_cache_whose_crd_is_missing_fails_only_the_policy_that_reads_it(install):
    group = "late.example.com"
    site = install(f'--set-json=rbac.read=[{{"apiGroups":["{group}"],"resources":["widgets"]}}]')
    source = site.source(f"""
        from webhookd import Cache, validate
        widgets = Cache("widgets.{group}")
        counts = validate("secrets", name="counts")(lambda request: f"{{len(widgets.list())}} widgets")
    """)
    (replica,) = site.start(TEAM, source, count=1)
    assert site.write(FORBIDDEN).status == 403
    refused = site.write(simple("Secret"))
    assert (refused.status, f"the cluster does not serve widgets.{group}" in refused.message) == (500, True)
    replica.link.hold()
    eventually(lambda: any("cannot sync: the API server" in problem for problem in replica.status["problems"]))
    assert replica.ready
    replica.link.release()
    site.api.create(crd(group))
    eventually(lambda: "counts: 0 widgets" in site.write(simple("Secret")).message)
    site.api.must("DELETE", path_of("CustomResourceDefinition", f"widgets.{group}"))
