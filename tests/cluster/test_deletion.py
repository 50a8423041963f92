"""Every way in which a protected object can go, with the real controllers."""

from tests.support.api import crd, path_of, pod, simple
from tests.support.reviews import deployment
from tests.support.waiting import eventually

KEEP = {"keep": "true"}
POLICY = "policies: [{use: protect-deletion, with: {label: keep, groups: [keepers]}}]"


def protecting(install, *values):
    site = install('--set-json=policies={"a.yaml": "policies: [{use: protect-deletion}]"}', *values)
    site.start(site.source(POLICY, ".yaml"), count=1)
    site.api.create(pod("db", KEEP, nodeName="node"), site.workloads)
    eventually(lambda: site.api.call("DELETE", path_of("Pod", "db", site.workloads) + "?dryRun=All").status == 403)
    return site


def test_what_holds_a_protected_object_is_refused_up_front_and_an_eviction_finishes(install):
    group = "protected.example.com"
    site = protecting(install, f'--set-json=rbac.read=[{{"apiGroups": ["{group}"], "resources": ["widgets"]}}]')
    api, work = site.api, site.workloads
    assert f"it holds Pod {work}/db" in api.call("DELETE", path_of("Namespace", work)).message
    keeper = ["--as=ada", "--as-group=keepers", "--as-group=system:masters", "--wait=false"]
    assert "it holds" in site.plane.kubectl("delete", "namespace", work, *keeper).stderr
    empty = api.call("DELETE", path_of("Namespace", site.plane.new_namespace()))
    assert empty.ok
    assert "could not look for protected objects" in empty.warnings[0]

    api.create(crd(group))
    widget = {"apiVersion": f"{group}/v1", "kind": "Widget", "metadata": {"name": "orders", "labels": KEEP}}
    eventually(lambda: api.call("POST", f"/apis/{group}/v1/namespaces/{work}/widgets", widget).ok)
    refusal = api.call("DELETE", path_of("CustomResourceDefinition", f"widgets.{group}"))
    assert f"it holds Widget {work}/orders" in refusal.message

    path = path_of("Pod", "db", work)
    assert api.call("PATCH", f"{path}/status", {"metadata": {"labels": None}}).status == 403
    api.must("PATCH", f"{path}/status", {"status": {"phase": "Running"}})
    api.must("POST", f"{path}/eviction", {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "db"}})
    api.must("DELETE", f"{path}?gracePeriodSeconds=0")
    assert api.get("Pod", "db", work) is None


def test_controllers_manage_what_they_copied_the_label_to(install):
    site = protecting(install)
    api, work = site.api, site.workloads
    api.create(simple("Service", "web", KEEP, spec={"selector": {"app": "web"}, "ports": [{"port": 80}]}), work)
    api.create(deployment(pod(labels=KEEP)), work)

    def labelled(kind):
        return [found for found in api.get(kind, "", work)["items"] if "keep" in found["metadata"].get("labels", ())]

    names = ("endpointslice", "deployment", "replicaset", "garbagecollector")
    with site.plane.controllers(*names, own_accounts=True):
        eventually(lambda: labelled("EndpointSlice") and len(labelled("Pod")) == 2, 90)
        assert (
            api.call("DELETE", path_of("EndpointSlice", labelled("EndpointSlice")[0]["metadata"]["name"], work)).status
            == 403
        )
        keeper = ["-n", work, "--as=ada", "--as-group=keepers", "--as-group=system:masters"]
        assert site.plane.kubectl("label", "service/web", "keep-", *keeper).returncode == 0
        api.delete("Deployment", "web", work)
        eventually(lambda: not labelled("EndpointSlice") and len(labelled("Pod")) == 1, 90)
