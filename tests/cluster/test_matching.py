"""What the entries make a real API server send us, and what they keep out of our way."""

import asyncio
import json

import yaml

from tests.support.api import path_of, pod, simple
from tests.support.control_plane import ControlPlane
from tests.support.installation import CHART, MUTATING, TEAM, VALIDATING, render
from tests.support.release import RELEASES, unpack_release
from tests.support.reviews import deployment
from tests.support.tools import KUBERNETES_VERSION
from tests.support.waiting import eventually, throughout
from webhookd.cluster.client import connect
from webhookd.cluster.credentials import Credentials
from webhookd.leader.served_versions import with_served_versions

REFUSE_MARKED = """
    from webhookd import validate

    @validate("*", "clusterroles", "priorityclasses", "namespaces", gate=False)
    def everything(request):
        if "marked" in request.labels:
            yield "marked"
"""


def test_every_kind_of_request_reaches_its_policy(site):
    source = site.source("""
        from webhookd import mutate, validate

        @validate("pods/exec")
        def no_exec(request):
            yield f"{request.operation} {request.name} {request.object['command']} {dict(request.labels)}"

        @validate("configmaps", operations=["DELETE"])
        def keep(request):
            yield f"{request.name} {request.object} {dict(request.labels)}"

        @validate("configmaps", operations=["UPDATE"])
        def sizes(request):
            request.warn(f"{len(request.old_object['data']['a'])} to {len(request.object['data']['a'])}")

        @mutate("secrets")
        def unnamed(request):
            request.warn(f"[{request.name}] {request.dry_run}")

        @validate("secrets")
        def named(request):
            request.warn(f"{request.name[:4]} {len(request.name)} {request.user.username}")
    """)
    site.start(source, count=1)
    api, work = site.api, site.workloads
    api.create(pod(), work)
    assert (
        "no-exec: CONNECT web ['sh'] {}" in api.call("POST", path_of("Pod", "web", work) + "/exec?command=sh").message
    )
    api.create(simple("ConfigMap", labels={"a": "b"}, data={"a": "<" * 1_000_000}), work)
    assert "keep: sample None {'a': 'b'}" in api.call("DELETE", path_of("ConfigMap", "", work)).message
    large = api.call("PATCH", path_of("ConfigMap", "sample", work), {"data": {"a": ">" * 1_000_001}})
    assert large.warnings == ['299 - "sizes: 1000000 to 1000001"']
    generated = site.write({"apiVersion": "v1", "kind": "Secret", "metadata": {"generateName": "key-"}})
    assert generated.warnings == ['299 - "unnamed: [] True"', '299 - "named: key- 9 admin"']


def test_a_dead_webhookd_blocks_neither_itself_nor_heartbeats(site):
    (replica,) = site.start(site.source(REFUSE_MARKED), count=1)
    api = site.api
    assert site.write(simple("ConfigMap", labels={"marked": "1"})).status == 403
    assert api.dry_run(simple("ClusterRole", labels={"marked": "1"})).status == 403
    assert api.dry_run(simple("Namespace", labels={"marked": "1"})).status == 403
    replica.kill()
    assert site.write(simple("ConfigMap")).status == api.dry_run(simple("ClusterRole")).status == 500
    event = simple("Event", involvedObject={"namespace": site.workloads})
    touch = {"metadata": {"labels": {"touched": "1"}}}
    for reply in (
        site.write(simple("Lease")),
        site.write(event),
        api.call("POST", path_of("ServiceAccount", "default", site.workloads) + "/token", {"spec": {}}),
        api.dry_run(simple("Secret"), site.namespace),
        api.call("PATCH", path_of("ClusterRole", site.name), touch),
        api.call("PATCH", path_of("Namespace", site.namespace), touch),
        api.dry_run(simple("PriorityClass", site.name, value=1)),
    ):
        assert reply.ok, reply.message


def test_selectors_differ_within_one_process_and_an_upgrade_keeps_one_lease(site):
    text = """
        from webhookd import mutate, validate

        def stamp(name, **selectors):
            decorator = mutate("configmaps", name=name, **selectors)
            return decorator(lambda r: r.object["metadata"]["labels"].update({name: "1"}))

        policies = [
            stamp("by-object", object_selector={"stamp": "me"}),
            stamp("by-namespace", namespace_selector={"tier": "gold"}),
            validate("secrets", name="no-red", object_selector={"colour": "red"})(lambda request: "red"),
            validate("secrets", name="no-gold", namespace_selector={"tier": "gold"})(lambda request: "gold"),
        ]
    """
    gold = site.plane.new_namespace({"tier": "gold"})

    def each_is_enforced():
        assert (len(site.entries()), len(site.entries(MUTATING))) == (2, 2)
        assert {*site.write(simple("ConfigMap", labels={"stamp": "me"})).body["metadata"]["labels"]} == {
            "stamp",
            "by-object",
        }
        assert {*site.api.dry_run(simple("ConfigMap", labels={"a": "b"}), gold).body["metadata"]["labels"]} == {
            "a",
            "by-namespace",
        }
        assert site.write(simple("Secret")).ok
        assert "no-red" in site.write(simple("Secret", labels={"colour": "red"})).message
        assert "no-gold" in site.api.dry_run(simple("Secret"), gold).message
        assert [each["metadata"]["name"] for each in site.api.get("Lease", "", site.namespace)["items"]] == [site.name]

    old = site.start(site.source(text))
    each_is_enforced()
    upgraded = site.source(text + "    # version 2\n")
    new = [site.replace(each, upgraded) for each in old]
    site.until_enforcing(new[0].status["fingerprint"])
    each_is_enforced()


def test_a_second_writers_expressions_and_entries_are_kept(site):
    (old,) = site.start(TEAM, "--excluded-namespaces=retired", count=1, fresh=True)
    theirs = {"key": "control-plane", "operator": "NotIn", "values": ["true"]}
    foreign = {
        "name": "theirs.example.com",
        "clientConfig": {"url": "https://127.0.0.1:1"},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }

    def add_theirs():
        """Return whether it had to write."""
        live = site.configuration()
        lacking = [
            each
            for each in live["webhooks"]
            if theirs not in each["namespaceSelector"].setdefault("matchExpressions", [])
        ]
        for entry in lacking:
            entry["namespaceSelector"]["matchExpressions"].append(theirs)
        return lacking and site.api.call("PUT", path_of(VALIDATING, site.name), live)

    site.api.patch(VALIDATING, site.name, "", {"webhooks": [*site.configuration()["webhooks"], foreign]})
    with site.writing():
        eventually(lambda: not add_theirs())
        generation = site.configuration()["metadata"]["generation"]
        throughout(lambda: not add_theirs(), 2)
        assert site.configuration()["metadata"]["generation"] == generation
        new = site.replace(old, TEAM, fresh=True)
        site.until_enforcing(new.status["fingerprint"])
    assert not add_theirs()
    assert site.configuration()["metadata"]["generation"] == generation + 1
    assert "retired" not in str(site.entries())
    (kept,) = [each for each in site.configuration()["webhooks"] if each["name"] == foreign["name"]]
    assert kept["clientConfig"] == foreign["clientConfig"]


def test_two_installations_do_not_touch_each_other(install):
    first, second = install(), install()
    first.start(TEAM, count=1)
    eventually(lambda: "ownerReferences" in first.configuration()["metadata"])
    before = first.configuration(), first.secret
    second.start(second.source(REFUSE_MARKED), count=1)
    assert (first.configuration(), first.secret) == before
    assert first.trusted.isdisjoint(second.trusted)
    assert "team-label" in first.write(pod()).message
    assert "everything" in first.write(pod(labels={"team": "a", "marked": "1"})).message


def test_a_built_in_kind_that_the_cluster_lacks_in_its_usual_version_is_matched_in_any(tmp_path):
    def rules(*names):
        return [{"apiGroups": ["networking.k8s.io"], "apiVersions": ["v1"], "resources": [name]} for name in names]

    async def adapted(plane):
        async with connect(Credentials(str(plane.kubeconfig))) as client:
            return await with_served_versions(client, {"validate": [{"rules": rules("servicecidrs", "ingresses")}]})

    with ControlPlane(tmp_path, *["--emulated-version=1.32"] * (KUBERNETES_VERSION > "1.32")) as old:
        (entry,) = asyncio.run(adapted(old))["validate"]
    assert [rule["apiVersions"] for rule in entry["rules"]] == [["*"], ["v1"]]


def test_only_what_the_chart_could_have_rendered_is_exempt_by_its_name(site, tmp_path):
    def cluster_scoped(chart, *flags):
        text = render("--no-hooks", *flags, release=site.name, namespace=site.namespace, chart=chart)
        kinds = ("ClusterRole", "ClusterRoleBinding", "PriorityClass")
        return [obj for obj in yaml.safe_load_all(text) if obj and obj["kind"] in kinds]

    def needs_a_replica(obj):
        path = path_of(obj["kind"], obj["metadata"]["name"]) + "?dryRun=All&fieldManager=a&force=true"
        reply = api.call("PATCH", path, obj, {"Content-Type": "application/apply-patch+yaml"})
        assert reply.ok or "failed calling webhook" in reply.message, reply.message
        return not reply.ok

    api, resources = site.api, "'clusterroles', 'clusterrolebindings', 'priorityclasses'"
    source = f"from webhookd import validate\nno = validate({resources}, name='no', operations='*')(lambda _: 'no')"
    (replica,) = site.start(site.source(source), count=1)
    replica.kill()
    rule = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}
    everything = ["--set=leader.separate=true", f"--set-json=rbac.extraRules={json.dumps([rule])}"]
    everything += ['--set-json=rbac.read=[{"apiGroups": [""], "resources": ["secrets"]}]']
    rendered = [
        obj
        for commit in RELEASES
        for obj in cluster_scoped(unpack_release(tmp_path / commit, commit) / "helm/webhookd", *everything)
    ]
    for audit_format in ("wgpolicy", "openreports"):
        rendered += cluster_scoped(CHART, *everything, "--set=audit.enabled=true", f"--set=audit.format={audit_format}")
    assert [obj for obj in rendered if needs_a_replica(obj)] == []
    assert api.call("DELETE", path_of("ClusterRoleBinding", site.name) + "?dryRun=All").ok
    ours = {(obj["kind"], obj["metadata"]["name"].removeprefix(site.name)): obj for obj in rendered}
    account = ours["ClusterRoleBinding", "-webhook"]["subjects"][0]
    to_admin = {"metadata": {"name": site.name, "labels": {"rbac.authorization.k8s.io/aggregate-to-admin": "true"}}}
    forged = [
        ours["ClusterRoleBinding", "-webhook"] | {"roleRef": {"kind": "ClusterRole", "name": "cluster-admin"}},
        ours["ClusterRoleBinding", "-webhook"] | {"subjects": [account, {"kind": "User", "name": account["name"]}]},
        ours["ClusterRoleBinding", "-webhook"] | {"subjects": [account | {"namespace": "other"}]},
        ours["ClusterRole", ""] | to_admin,
        ours["ClusterRole", "-webhook"] | {"rules": [rule]},
        ours["ClusterRole", "-webhook"] | {"aggregationRule": {"clusterRoleSelectors": [{}]}, "rules": []},
        ours["ClusterRole", "-reports"] | {"rules": [rule | {"verbs": ["get"]}]},
        ours["PriorityClass", ""] | {"globalDefault": True},
        ours["PriorityClass", ""] | {"metadata": {"name": f"{site.name}-webhook"}},
    ]
    assert [obj for obj in forged if not needs_a_replica(obj)] == []


def test_an_exception_by_labels_covers_scaling_and_says_if_it_lacks_the_right(site):
    source = site.source(
        """
        policies: [{use: replica-limits, with: {max: 2}, resources: [statefulsets]}]
        exceptions: [{policy: replica-limits, labels: {tier: batch}, reason: r}]
        """,
        ".yaml",
    )
    for name in ("batch", "web"):
        made = deployment(pod(), name, "StatefulSet")
        site.api.create(made | {"metadata": {"name": name, "labels": {"tier": name}}}, site.workloads)
    (replica,) = site.start(source, count=1)

    def scales(name):
        path = path_of("StatefulSet", name, site.workloads) + "/scale?dryRun=All"
        return site.api.call("PATCH", path, {"metadata": {"labels": {"tier": "batch"}}, "spec": {"replicas": 3}}).ok

    assert not scales("batch")
    assert "we may not get statefulsets.apps" in site.command("doctor", ask=[replica]).stdout
    rules = site.api.get("ClusterRole", site.name)["rules"]
    may_get = {"apiGroups": ["apps"], "resources": ["statefulsets"], "verbs": ["get"]}
    site.api.patch("ClusterRole", site.name, "", {"rules": [*rules, may_get]})
    eventually(lambda: scales("batch"))
    assert (scales("web"), replica.status["problems"]) == (False, [])
