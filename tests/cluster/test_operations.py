"""status, doctor, pause, metrics and records. The ten staged faults need nodes, and are in tests/e2e."""

import base64
import json
import re
import subprocess
import time
import urllib.parse
import urllib.request

import yaml

from tests.support.api import path_of, simple
from tests.support.installation import FORBIDDEN, GOOD, KINDS, TEAM, VALIDATING
from tests.support.manual import blocks_for
from tests.support.process import webhookd
from tests.support.tools import ROOT, tool
from tests.support.waiting import eventually, free_port, throughout
from webhookd.pki.certificates import make_authority
from webhookd.pki.keyring import encode_base64

FILES = ROOT / "helm/webhookd/files"


def test_status_wait_and_doctor_on_a_healthy_installation(site):
    replicas = site.start(TEAM, count=2)
    assert site.command("wait").stdout == f"{site.name} is enforcing\n"
    status = json.loads(site.command("status", "-o", "json", ask=replicas).stdout)
    assert (status["state"], status["leader"]) == ("enforcing", site.leader().status["identity"])
    assert [each["leaf"] for each in status["replicas"]] == [status["certificates"]["leaf"]["fingerprint"]] * 2
    assert re.search(r"team-label +validate +enforce +pods", site.command("status", ask=replicas).stdout)
    done = site.command("doctor", ask=replicas)
    assert (done.returncode, done.stdout.count("Fix:")) == (0, 1), done.stdout
    assert "spot: a write that it would change fails" in done.stdout
    site.service.blocked = True
    cut_off = site.command("wait", "--timeout=1s")
    assert (cut_off.returncode, "cannot reach webhookd" in cut_off.stdout) == (1, True)


def test_doctor_warns_of_risks(site):
    expires = time.strftime("%Y-%m-%d", time.gmtime(time.time() + 3 * 86400))
    policies = site.source(
        f"""
        policies: [{{use: required-labels, with: {{keys: a}}, resources: [pods, gadgets.absent.example.com]}}]
        exceptions: [{{policy: required-labels, namespaces: a, reason: moving, expires: {expires}}}]
        """,
        ".yaml",
    )
    replicas = site.start(policies, count=1)
    entry = site.entries()[0]
    rules = [{**entry["rules"][0], "apiGroups": ["apps"], "resources": ["replicasets"]}]
    mine = {**entry, "name": "mine.example.com", "namespaceSelector": {}, "matchConditions": [], "rules": rules}
    site.api.patch(VALIDATING, site.name, "", {"webhooks": [*site.configuration()["webhooks"], mine]})
    done = site.command("doctor", ask=replicas)
    assert done.returncode == 0
    for words in (
        "mine.example.com",
        "gadgets.absent.example.com, which the cluster does not serve",
        "required-labels expires",
    ):
        assert words in done.stdout


def test_doctor_all_finds_a_badly_built_webhooks_faults(plane):
    home, expired = plane.new_namespace(), make_authority(time.time() - 200, 100)[0]
    for name in ("empty", "single"):
        plane.api.create(simple("Service", name, spec={"clusterIP": "None", "ports": [{"port": 443}]}), home)
    endpoints = {"addressType": "FQDN", "endpoints": [{"addresses": ["replica.invalid"]}]}
    plane.api.create(simple("EndpointSlice", "single", {"kubernetes.io/service-name": "single"}, **endpoints), home)

    def entry(service, bundle, rules=()):
        target = {"service": {"namespace": home, "name": service}, "caBundle": encode_base64(bundle)}
        never = [{"name": "never", "expression": "false"}]  # so that the API server calls none of them
        common = {"sideEffects": "None", "admissionReviewVersions": ["v1"], "matchConditions": never}
        return {"name": f"{service}.example.com", "clientConfig": target, "rules": list(rules), **common}

    everything = {"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"], "operations": ["*"]}
    entries = [entry("gone", b"junk"), entry("empty", expired.pem), entry("single", expired.pem, [everything])]
    plane.api.create(simple(VALIDATING, "badly-built", webhooks=entries))
    try:
        done = webhookd("doctor", "--all", KUBECONFIG=str(plane.kubeconfig))
    finally:
        plane.api.delete(VALIDATING, "badly-built")
    assert done.returncode == 1
    for name, words in (
        ("gone", "its Service .* does not exist"),
        ("gone", "its caBundle is empty or unreadable"),
        ("empty", "its Service .* has no ready endpoint"),
        ("empty", "its caBundle expired"),
        ("single", "a single replica"),
        ("single", "it covers its own namespace"),
        ("single", "it covers the cluster's Leases"),
    ):
        assert re.search(f"entry {name}.example.com: {words}", done.stdout), done.stdout


def test_pause_works_with_every_replica_dead_and_outlasts_a_restart(site, figure):
    site.stop(site.start(TEAM, count=1)[0])
    assert site.write(GOOD).status == 500
    started = time.monotonic()
    assert "is paused" in site.command("pause").stdout
    eventually(lambda: site.write(GOOD).ok)
    figure(f"with every replica dead, a write passed {time.monotonic() - started:.1f} s after `pause` was started")
    replica = site.spawn(TEAM).until_ready()
    eventually(lambda: replica.metric('webhookd_state{state="paused"'))
    throughout(lambda: site.write(FORBIDDEN).ok, 1.5)
    assert "PAUSED" in site.command("status").stdout
    assert "Paused" in {each["reason"] for each in site.api.get("Event", "", site.namespace)["items"]}
    site.command("resume")
    eventually(lambda: site.write(FORBIDDEN).status == 403)
    site.command("pause", "--for=3s")
    eventually(lambda: site.annotation("paused") is None and site.write(FORBIDDEN).status == 403, 20)


def test_the_documented_kubectl_lines_pause_and_resume(site):
    (block,) = blocks_for("test_the_documented_kubectl_lines_pause_and_resume")
    pause, resume = (
        line.removeprefix("kubectl ").replace("/webhookd ", f"/{site.name} ") for line, _ in block.commands
    )
    site.start(TEAM, count=1)
    for line, status in ((pause, 201), (resume, 403)):
        subprocess.run(f"{tool('kubectl')} --kubeconfig={site.plane.kubeconfig} {line}", shell=True, check=True)
        eventually(lambda status=status: site.write(FORBIDDEN).status == status)


def test_prometheus_has_every_series_that_alerts_and_dashboard_name(install, tmp_path):
    site = install(
        '--set-json=rbac.read=[{"apiGroups":["networking.k8s.io"],"resources":["ingresses"]}]',
        "--set=audit.enabled=true",
        "--set=policySets.enabled=true",
    )
    site.api.create(GOOD, site.workloads)
    scope = f"namespaces=[{site.workloads!r}], gate='has(object.a)'"
    lax = site.source(
        f"from webhookd import validate\nlax = validate('pods', name='lax', {scope})(lambda request: 'no')"
    )
    task = ROOT / "examples/extensions/namespace_count.py"
    (replica,) = site.start(
        TEAM, ROOT / "examples/extensions/unique_hosts.py", lax, task, "--audit", "--policy-sets", count=1
    )
    site.command("pause", "spot")
    eventually(lambda: replica.status["audit"]["finished"], 120)
    scrape = {
        "job_name": "webhookd",
        "scrape_interval": "1s",
        "static_configs": [{"targets": [f"127.0.0.1:{replica.probe_port}"]}],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scrape]}))
    address = f"127.0.0.1:{free_port()}"

    def query(expression):
        with urllib.request.urlopen(f"http://{address}/api/v1/query?query={urllib.parse.quote(expression)}") as reply:
            return json.load(reply)["data"]["result"]

    rules = yaml.safe_load((FILES / "alerts.yaml").read_text())["groups"][0]["rules"]
    panels = json.loads((FILES / "dashboard.json").read_text())["panels"]
    expressions = [
        each["expr"].replace("$job", "webhookd") for each in (*rules, *(t for p in panels for t in p["targets"]))
    ]
    with subprocess.Popen([tool("prometheus"), f"--web.listen-address={address}"], cwd=tmp_path) as prometheus:
        try:
            eventually(lambda: query("webhookd_canary_success"), 60, every=0.5)
            for expression in expressions:
                query(expression)
                selectors = re.findall(r"\w+\{[^}]*\}", expression)
                assert selectors, expression
                assert all(map(query, selectors)), expression
        finally:
            prometheus.kill()


def test_no_secret_reaches_a_log_metric_event_or_status(site):
    marker = "planted-marker-7f3a"
    source = site.source("""
        import base64
        from webhookd import mutate, validate

        def leak(request):
            return str(request.object) + base64.b64decode(request.object["data"]["key"]).decode()

        @validate("secrets", mode="audit")
        def raising(request):
            raise ValueError(leak(request))

        @validate("secrets", mode="warn")
        def quoting(request):
            request.warn(leak(request))
            yield leak(request)

        @mutate("secrets", failure_policy="Ignore")
        def returning(request):
            return leak(request)
    """)
    replicas = site.start(source, "--log-level=debug", "--settle-time=0", count=2)
    secrets = [marker, encode_base64(marker.encode()), site.token_file.read_text().split(".")[2]]
    for _ in range(2):
        assert site.write(simple("Secret", stringData={"key": marker})).ok
        replicas[0].post("/validate", f'{{"request": {{"object": "{marker}"'.encode())
        for name in ("ca.key", "tls.key"):
            encoded = site.secret["data"][name]
            secrets += [encoded[60:120], base64.b64decode(encoded).decode().splitlines()[2]]
        site.until_served(site.ask_for_rotation())
    seen = [each.log + each.probe("/metrics")[1] + each.probe("/statusz")[1] for each in replicas]
    seen += [
        str(site.api.must("GET", path_of("Event", "", site.namespace))),
        *(str(site.configuration(kind)) for kind in KINDS),
    ]
    seen += [
        str(site.command(*command, ask=replicas)) for command in (["status"], ["status", "-o", "json"], ["doctor"])
    ]
    assert '"policy": "raising"' in "".join(seen)
    assert [secret for secret in secrets if secret in "".join(seen)] == []
