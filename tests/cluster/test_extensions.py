"""Caches, checks, leader tasks, conversion, injection and roles."""

import itertools
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tests.support.api import crd, path_of, simple
from tests.support.installation import GOOD, KINDS, TEAM, VALIDATING
from tests.support.process import webhookd
from tests.support.reviews import review
from tests.support.scale import scaled
from tests.support.tools import ROOT
from tests.support.waiting import eventually, throughout

EXTENSIONS = ROOT / "examples/extensions"


def reading(group, resource):
    return f'--set-json=rbac.read=[{{"apiGroups":["{group}"],"resources":["{resource}"]}}]'


def ingress(name, host):
    return simple("Ingress", name, spec={"rules": [{"host": host}]})


def test_no_two_ingresses_claim_one_host(install):
    site = install(reading("networking.k8s.io", "ingresses"))
    site.start(EXTENSIONS / "unique_hosts.py", count=1)
    host = f"{site.name}.example.com"
    site.api.create(ingress("first", host), site.workloads)
    eventually(lambda: f"belongs to {site.workloads}/first" in site.write(ingress("second", host)).message)
    site.api.delete("Ingress", "first", site.workloads)
    eventually(lambda: site.write(ingress("second", host)).ok)


def test_the_printed_rights_let_a_cache_read_one_object_and_no_other(install, plane, tmp_path):
    home = plane.new_namespace()
    (source := tmp_path / "teams.py").write_text(f"""
from webhookd import Cache, validate
teams = Cache("configmaps", namespace="{home}", name="y")
print("loaded")

@validate("pods")
async def known(request):
    request.warn([(await teams.fetch(name) or dict()).get("data") for name in ("y", "other")])
""")
    (values := tmp_path / "values.yaml").write_text(webhookd("policies", "--rbac", source).stdout)
    site = install(f"--values={values}")
    site.start(source, count=1)
    for name in ("other", "y"):
        site.api.create(simple("ConfigMap", name, data={"a": name}), home)
    eventually(lambda: "known: [{'a': 'y'}, None]" in "".join(site.write(GOOD).warnings))
    ours = {"Impersonate-User": f"system:serviceaccount:{site.namespace}:{site.name}"}
    places = [("y", home), ("other", home), ("y", site.workloads)]
    assert [site.api.call("GET", path_of("ConfigMap", *place), None, ours).status for place in places] == [
        200,
        403,
        403,
    ]


def test_a_cache_that_cannot_sync_keeps_only_its_replica_out_and_that_leader_steps_down(install):
    site = install(reading("", "namespaces"))
    cached = "from webhookd import Cache\ncache = Cache('{}')"
    flags = ("--lease-duration=3s", TEAM)
    held_back = site.spawn(*flags, site.source(cached.format("ingresses")))
    site.leader()
    follower = site.spawn(*flags, site.source(cached.format("namespaces"))).until_ready()
    status, text = held_back.probe("/readyz/caches")
    assert status == 503
    assert '{"apiGroups": ["networking.k8s.io"], "resources": ["ingresses"]} to rbac.read' in text
    site.leader([follower])
    site.until_enforcing(follower.status["fingerprint"])
    other = site.spawn(*flags, site.source(cached.format("namespaces"))).until_ready()
    eventually(lambda: "stepping down" in held_back.log)
    assert not other.status["leader"]
    with site.writing():
        follower.link.hold()
        eventually(lambda: follower.metric("webhookd_cache_age_seconds") > 1)
        assert follower.ready
    assert held_back.metric("webhookd_reviews_total") == 0


def test_a_large_cache_syncs_while_reviews_are_answered(install, figure):
    site, count = install(reading("", "configmaps")), scaled(1000, 10_000)
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                lambda n: site.api.create(
                    simple("ConfigMap", f"c{n}", {"app": "shop"}, data={"a": "x" * 750}), site.workloads
                ),
                range(count),
            )
        )
    source = site.source(f"""
        from webhookd import Cache, validate
        maps = Cache("configmaps", namespace="{site.workloads}", labels={{"app": "shop"}})

        @validate("secrets")
        async def look(request):
            maps.get("c1")["data"].clear()
            found = await maps.fetch(request.name)
            yield f"{{len(maps.get('c1')['data'])}} {{sorted(found['metadata']) if found else None}}"
    """)
    (plain,) = site.start(TEAM, count=1)
    replica = site.spawn(source, site.source("policies: [{use: pinned-images}]", ".yaml"))
    eventually(lambda: replica.status["leaf"], 60, every=0.01)
    waits = []
    while not waits or not replica.ready:
        started = time.monotonic()
        assert replica.answer("/validate", review(GOOD))["allowed"]
        waits.append(time.monotonic() - started)
    assert replica.status["caches"][0]["objects"] == count
    memory = [found.usage("VmRSS") * 1024 + found.workers[0].memory_info().rss for found in (replica, plain)]
    grown = (memory[0] - memory[1]) / 2**20
    replica.workers[0].kill()  # the next one gets the cache from the server
    eventually(lambda: replica.metric("webhookd_worker_replacements_total"))
    figure(f"{count} cached objects: {grown:.0f} MiB; slowest of {len(waits)} reviews: {max(waits) * 1000:.0f} ms")
    for name, said in (
        ("c2", "1 ['creationTimestamp', 'labels', 'name', 'namespace', 'resourceVersion', 'uid']"),
        ("no", "1 None"),
    ):
        assert (
            eventually(
                lambda name=name: replica.answer("/validate", review(simple("Secret", name), resource="secrets"))
            )["status"]["message"]
            == f"look: {said}"
        )


def test_fetch_finds_what_the_watch_has_not_brought_yet(install):
    site = install(reading("", "namespaces"))
    source = site.source("""
        from webhookd import Cache, validate
        namespaces = Cache("namespaces")

        @validate("pods")
        async def look(request):
            namespaces._store.remove({"metadata": {"name": request.namespace}})
            yield f"{namespaces.get(request.namespace)} {(await namespaces.fetch(request.namespace))['kind']}"
    """)
    site.start(source, count=1)
    assert site.write(GOOD).message.endswith("look: None Namespace")


def test_leader_tasks_never_overlap(site, tmp_path):
    journal = tmp_path / "journal"
    source = site.source(f"""
        import asyncio, os, sys
        from kubernetes_asyncio.client import VersionApi
        from webhookd import leader_task, validate

        notes = []
        shared = validate("secrets", name="shared")(lambda request: f"noted {{bool(notes)}}")

        def note():
            notes.append(1)
            with open({str(journal)!r}, "a") as file:
                file.write(f"{{os.getppid()}}:{{os.getpid()}}:{{id(asyncio.current_task())}}\\n")

        @leader_task
        async def work(client):
            await VersionApi(client).get_code()
            try:
                while True:
                    note()
                    await asyncio.sleep(0.01)
            finally:
                await asyncio.sleep(0.2)
                note()

        @leader_task
        async def failing(client):
            sys.exit(1)
    """)

    def last_note():
        return journal.read_text()[-100:]

    flags, changes = (source, "--lease-duration=3s", "--drain-time=0"), scaled(2, 20)
    site.start(*flags)
    for change in range(changes + 1):
        leader = site.leader()
        for replacing in (True, False):
            eventually(lambda leader=leader: f"{leader.process.pid}:{leader.workers[-1].pid}:" in last_note())
            if replacing:
                old = leader.workers[0]
                old.suspend() if change % 2 else old.kill()
                eventually(lambda old=old, leader=leader: not old.is_running() and leader.workers)
        assert (
            "noted True"
            in leader.answer("/validate", review(simple("Secret"), resource="secrets"))["status"]["message"]
        )
        if change < changes:
            leader.kill() if change % 3 == 1 else site.stop(leader)
            site.spawn(*flags).until_ready()
    eventually(lambda: leader.log.count("the leader task failing raised SystemExit") >= 2)
    runs = [run for run, _ in itertools.groupby(journal.read_text().split())]
    assert len(runs) == len(set(runs)) > 2 * changes


def test_a_crd_converts_through_a_restart_and_a_rotation(install):
    site = install("--set=inject={crd/widgets.example.com}")
    flags = (EXTENSIONS / "widgets.py", "--settle-time=1s")
    replicas = site.start(*flags, fresh=True)
    webhook = {"conversionReviewVersions": ["v1"], "clientConfig": {"url": f"{site.url}/convert"}}
    site.api.create(crd("example.com", ("v1", "v2"), conversion={"strategy": "Webhook", "webhook": webhook}))
    path = "/apis/example.com/{}/namespaces/" + site.workloads + "/widgets"
    widget = {"apiVersion": "example.com/v2", "kind": "Widget", "metadata": {"name": "w"}, "spec": {"replicas": 1}}
    eventually(lambda: site.api.call("POST", path.format("v2"), widget).ok)
    stop = threading.Event()

    def read_and_write():
        for number in range(10_000):
            (written, field), (read, other) = [("v1", "size"), ("v2", "replicas")][:: 1 if number % 2 else -1]
            site.api.must("PATCH", path.format(written) + "/w", {"spec": {field: number}})
            assert site.api.must("GET", path.format(read) + "/w")["spec"] == {other: number}
            if stop.wait(0.15):
                return number

    try:
        with ThreadPoolExecutor(1) as pool:
            done = pool.submit(read_and_write)
            try:
                new = [site.replace(each, *flags, fresh=True) for each in replicas]
                assert site.command("rotate", "--revoke", ask=new).returncode == 0
            finally:
                stop.set()
        assert done.result() > 10
    finally:
        site.api.must("DELETE", path.format("v1") + "/w")
        site.api.delete("CustomResourceDefinition", "widgets.example.com")


def test_rendered_entries_are_closed_from_the_first_instant(install):
    site = install("--set=inject={" + ",".join(f"{kind}/webhookd-x-static" for kind in KINDS) + "}")
    group = f"{site.name}.example.com"
    source = site.source(f"""
        from webhookd import validate

        @validate("widgets.{group}")
        def sized(request):
            if request.kind == "Widget" and request.object["spec"]["size"] > 9:
                yield "too large"
    """)
    rendered = webhookd("render", source, f"--name={site.name}", "-n", site.namespace, f"--url={site.url}").stdout
    assert site.plane.kubectl("apply", "-f", "-", text=rendered).returncode == 0
    static = site.api.get(VALIDATING, f"{site.name}-static")["webhooks"]

    def create(size):
        widget = {"apiVersion": f"{group}/v1", "kind": "Widget", "metadata": {"name": "w"}, "spec": {"size": size}}
        statuses.append(
            (reply := site.api.call("POST", f"/apis/{group}/v1/namespaces/{site.workloads}/widgets", widget)).status
        )
        return reply

    statuses = []
    site.api.create(crd(group))
    eventually(lambda: create(10).status == 500)
    for _ in range(3):
        site.spawn(source, "--no-registration", *(f"--inject={kind}/{site.name}-static" for kind in KINDS))
    eventually(lambda: "too large" in create(10).message, 60)
    assert set(statuses) <= {404, 500, 403}
    assert create(9).ok
    site.until_enforcing()
    assert site.entries() == []
    generation = site.api.get(VALIDATING, f"{site.name}-static")["metadata"]["generation"]
    assert site.plane.kubectl("apply", "-f", "-", text=rendered).returncode == 0
    assert site.api.get(VALIDATING, f"{site.name}-static")["metadata"]["generation"] == generation
    (injected,) = site.api.get(VALIDATING, f"{site.name}-static")["webhooks"]
    assert injected["clientConfig"].pop("caBundle")
    assert [injected] == static
    assert f"still in the way: the hand-written entry {injected['name']}" in site.command("pause").stdout


def test_an_injection_target_that_cannot_be_read_is_reported_and_delays_a_new_ca(site):
    (replica,) = site.start(TEAM, "--settle-time=0", "--inject=crd/closed.example.com", count=1)
    eventually(lambda: "grant the verb get on customresourcedefinitions" in replica.log)
    old = site.ask_for_rotation()
    eventually(lambda: len(site.trusted) == 2)
    throughout(lambda: site.keyring.signer.fingerprint == old, 2)
    rules = site.api.get("ClusterRole", site.name)["rules"]
    rules.append({"apiGroups": ["apiextensions.k8s.io"], "resources": ["*"], "verbs": ["get", "list", "watch"]})
    site.api.patch("ClusterRole", site.name, "", {"rules": rules})
    site.until_served(old)


def test_split_roles(site):
    answering, leading = site.spawn(TEAM, "--role=webhook"), site.spawn(TEAM, "--role=leader")
    site.until_enforcing()
    with site.writing():
        assert (answering.status["leader"], leading.status["leader"], leading.status["leaf"]) == (False, True, None)
        site.stop(leading)
    assert site.api.call("GET", path_of("Lease", site.name, site.namespace)).body["spec"]["holderIdentity"] == ""


def test_an_unready_leader_steps_down_though_its_task_will_not_end(site):
    source = site.source("""
        import asyncio, contextlib, os
        from webhookd import leader_task, readiness_check

        ready = readiness_check(name="ready")(lambda: not os.path.exists(f"unready-{os.getppid()}"))

        @leader_task
        async def stubborn(client):
            while True:
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.sleep(1)
    """)
    first, second = (site.spawn(source, "--role=leader", "--lease-duration=3s").until_ready() for _ in range(2))
    leader = site.leader()
    (stubborn,) = leader.workers
    (site.folder / f"unready-{leader.process.pid}").touch()
    site.leader([second if leader is first else first])
    eventually(lambda: "ignores its cancellation" in leader.log)
    eventually(lambda: not stubborn.is_running())


def test_the_tasks_of_a_frozen_leader_stop_before_the_next_leaders_start(site, tmp_path):
    source = site.source(f"""
        import asyncio, os
        from webhookd import leader_task

        @leader_task
        async def work(client):
            while True:
                with open({str(tmp_path / "journal")!r}, "a") as file:
                    print(os.getppid(), file=file)
                await asyncio.sleep(0.01)
    """)

    def runs():
        return [int(run) for run, _ in itertools.groupby((tmp_path / "journal").read_text().split())]

    replicas = site.start(source, "--lease-duration=3s", count=2)
    (first,) = eventually(runs)
    os.kill(first, signal.SIGSTOP)
    eventually(lambda: len(runs()) > 1)
    throughout(lambda: sorted(runs()) == sorted(replica.process.pid for replica in replicas), 1)
