"""The chart as Helm 3 and 4 render it. tests/e2e installs it."""

import json
import shutil
import subprocess

import pytest
import yaml

from scripts.generate import GENERATED
from tests.support.api import pod, simple
from tests.support.installation import render
from tests.support.manual import blocks_for
from tests.support.parent_chart import write_parent_chart
from tests.support.tools import ROOT, tool
from webhookd import __version__

CHART = ROOT / "helm/webhookd"
EVERYTHING = {
    "leader": {"separate": True},
    "autoscaling": {"enabled": True},
    "networkPolicy": {"enabled": True, "httpFrom": [{"namespaceSelector": {}}]},
    "tls": {"certManager": {"enabled": True, "issuerRef": {"name": "internal"}, "commonName": "a"}, "clientCA": "PEM"},
    "monitoring": {name: {"enabled": True} for name in ("serviceMonitor", "alerts", "dashboard")}
    | {"labels": {"a": "b"}},
    "inject": ["crd/widgets.example.com", "ValidatingWebhookConfiguration/mine"],
    "rbac": {"read": [{"apiGroups": [""], "resources": ["namespaces"]}]},
    "policies": {"a.yaml": {"policies": [{"use": "pinned-images"}]}},
    "audit": {"enabled": True},
    "policySets": {"enabled": True, "tenants": {"enabled": True}},
    "image": {"tag": 20300131},
    "tolerations": [{"operator": "Exists"}],
    "imagePullSecrets": [{"name": "pull"}],
    "extraEnv": [{"name": "A", "value": "b"}],
    "extraVolumes": [{"name": "extra", "emptyDir": {}}],
    "extraVolumeMounts": [{"name": "extra", "mountPath": "/extra"}],
}
ALL_ON = [f"--set-json={key}={json.dumps(value)}" for key, value in EVERYTHING.items()]


def objects(*flags, **options):
    return list(filter(None, yaml.safe_load_all(render(*flags, **options))))


@pytest.mark.parametrize("path", GENERATED)
def test_generated_files_are_current(path):
    assert (ROOT / path).read_text() == GENERATED[path](), "run `make generate`"


@pytest.mark.parametrize("helm", ["helm3", "helm4"])
@pytest.mark.parametrize(
    ("name", "text", "is_granted"),
    [
        ("p.yaml", "\ufeff# a\r\n---\r\n---\r\npolicies:\r\n  - \"use\": 'Unique-Ingress-Hosts'\r\n", True),
        ("p.yml", "x-a: &a unique-ingress-hosts\npolicies: [{use: *a}]\n---\nexceptions: []", True),
        (
            "p.yaml",
            "policies:\n  # - use: unique-ingress-hosts\n  - {use: cel, message: 'use: unique-ingress-hosts'}",
            False,
        ),
        ("p.yaml", "policies: [a, [b], null]\n---\npolicies: a\n---\n- a\n---\n: :", False),
        ("p.py", "hosts = library.unique_ingress_hosts ()", True),
        ("p.py", "# hosts = library.unique_ingress_hosts()", False),
    ],
)
def test_rights_follow_from_what_a_policy_file_means(tmp_path, helm, name, text, is_granted):
    (values := tmp_path / "values.json").write_text(json.dumps({"policies": {name: text}}))
    (role,) = (each for each in objects(f"--values={values}", helm=helm) if each["kind"] == "ClusterRole")
    assert ("ingresses" in str(role["rules"])) == is_granted


def test_the_hook_s_log_is_opt_in_and_the_configurations_take_annotations():
    assert ["hook-output-log-policy" in render(f"--set=wait.showLog={on}") for on in ("false", "true")] == [False, True]
    annotated = objects("--set=webhooks.annotations.admissions\\.enforcer/disabled=true")
    assert (
        sum(one["metadata"].get("annotations", {}).get("admissions.enforcer/disabled") == "true" for one in annotated)
        == 2
    )


def test_sets_bring_their_crds_and_rights_only_when_they_are_on():
    off, on = (render("--include-crds", f"--set=policySets.enabled={value}") for value in ("false", "true"))
    assert [word in off for word in ("policy.webhookd", "configmaps", "CustomResourceDefinition")] == [False] * 3
    assert (on.count("kind: CustomResourceDefinition"), "aggregate-to-admin" in on) == (2, False)


def test_the_chart_and_the_package_have_one_version():
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == __version__


@pytest.mark.parametrize("helm", ["helm3", "helm4"])
def test_a_bare_lint_and_template_work_and_both_helms_agree(helm):
    subprocess.run([tool(helm), "lint", "--strict", CHART], check=True)
    rendered = objects(helm=helm, namespace="default")
    assert {each["metadata"]["name"] for each in rendered if each["kind"] != "Job"} == {"webhookd"}
    assert len({each["kind"] for each in rendered}) == len(rendered), "kustomize and Argo CD cannot take a twin"
    assert "runAsUser" not in str(rendered), "OpenShift assigns the user id"
    assert not any("webhooks" in each or each["kind"] == "Secret" for each in rendered)
    assert sorted(map(str, objects(*ALL_ON, helm=helm))) == sorted(map(str, objects(*ALL_ON, "--debug=false")))


def test_the_api_server_takes_every_object_and_the_pods_are_restricted(plane):
    namespace = plane.new_namespace({"pod-security.kubernetes.io/enforce": "restricted"})
    rendered = objects(*ALL_ON, namespace=namespace)
    built_in = [each for each in rendered if each["kind"] not in ("Certificate", "ServiceMonitor", "PrometheusRule")]
    assert len(rendered) - len(built_in) == 3
    done = plane.kubectl("create", "--dry-run=server", "-f", "-", text=yaml.safe_dump_all(built_in))
    assert (done.returncode, done.stderr) == (0, "")
    for template in (each["spec"]["template"] for each in built_in if each["kind"] in ("Deployment", "Job")):
        assert template["spec"]["containers"][0]["image"] == "webhookd:20300131"
        reply = plane.api.dry_run(
            pod(**{**template["spec"], "serviceAccountName": "", "priorityClassName": ""}), namespace
        )
        assert reply.ok, reply.message


@pytest.mark.parametrize("helm", ["helm3", "helm4"])
def test_a_policys_text_arrives_unchanged(tmp_path, helm):
    text = '\ufeff# é 😀 {{ .Values }} \\n "q"\r\n---\n\tx = "\x1b"  \n\n'
    (tmp_path / "a.py").write_bytes(text.encode())
    (deployment,) = [
        each
        for each in objects(f"--set-file=policies.a\\.py={tmp_path}/a.py", helm=helm)
        if each["kind"] == "Deployment"
    ]
    assert list(deployment["spec"]["template"]["metadata"]["annotations"].values()) == [text]


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("replicas=3", "replicas"),
        ("policySets.tenants.enabled=true", "needs policySets.enabled"),
        ("policiesFromParent=true", "is for a subchart"),
        ("enabled=false", "condition: webhookd.enabled"),
        ("hostNetwork=true,ports.https=10250", "belongs to the kubelet"),
        ("terminationGracePeriodSeconds=10", "must exceed drainSeconds"),
        ("policies.team.py=x", "escape the dot"),
        ("strategy.type=Recreate", "must be RollingUpdate"),
        ("inject={Secret/a}", "crd/NAME"),
        ("podDisruptionBudget.maxUnavailable=0", "maxUnavailable"),
        ("tls.certManager.enabled=true", "needs issuerRef.name"),
    ],
)
def test_a_bad_value_is_refused_with_the_fix(value, words):
    with pytest.raises(ValueError, match=words):
        render(f"--set={value}")


@pytest.mark.parametrize(("helm", "count"), [("helm3", 2), ("helm4", 0)])
def test_only_a_real_helm_3_run_has_uninstall_hooks(plane, helm, count):
    command = [
        tool(helm),
        "install",
        "twins",
        CHART,
        "-n",
        "twins",
        "--dry-run=server",
        f"--kubeconfig={plane.kubeconfig}",
    ]
    assert subprocess.check_output(command, text=True).count("helm.sh/hook: pre-delete") == count


def test_the_chart_renders_from_the_values_of_0_1_0_alone(tmp_path):
    """That is what `helm upgrade --reuse-values` gives it."""
    chart = shutil.copytree(CHART, tmp_path / "chart")
    shutil.copy(ROOT / "tests/fixtures/values-0.1.0.yaml", chart / "values.yaml")
    issuer = "--set=tls.certManager.enabled=true,tls.certManager.issuerRef.name=a"
    rendered = subprocess.check_output([tool("helm3"), "template", "webhookd", chart, issuer, *ALL_ON[:3]], text=True)
    assert ("kind: Deployment" in rendered, "<nil>" in rendered, "=\n" in rendered) == (True, False, False)


@pytest.mark.parametrize("helm", ["helm3", "helm4"])
def test_a_parent_chart_hands_over_its_policy_files(tmp_path, helm):
    write_parent_chart(tmp_path, blocks_for("test_a_parent_chart_hands_over_its_policy_files"))

    def rendered(*flags):
        done = subprocess.run(
            [tool(helm), "template", "u", tmp_path, *flags], capture_output=True, text=True, check=False
        )
        return done.stderr or [
            found for found in yaml.safe_load_all(done.stdout) if found and found["kind"] == "Deployment"
        ]

    assert "was given no file" in rendered()
    (tmp_path / "policies/a.py").write_text("# {{ é }}\n")
    (deployment,) = rendered("--set=global.imageRegistry=a,webhookd.policies.b\\.py=inline")
    assert sorted(deployment["spec"]["template"]["metadata"]["annotations"].values()) == ["# {{ é }}\n", "inline"]
    assert rendered("--set=webhookd.enabled=false") == []
    assert "policiesFromParent=true" in rendered("--set=webhookd.policiesFromParent=false")


def test_a_real_install_into_default_is_refused(plane):
    plane.api.call("POST", "/api/v1/namespaces", simple("Namespace", "default"))
    command = [tool("helm4"), "install", "webhookd", CHART, "--dry-run=server", f"--kubeconfig={plane.kubeconfig}"]
    assert (
        "-n webhookd --create-namespace" in subprocess.run(command, capture_output=True, text=True, check=False).stderr
    )
    subprocess.run([*command, "--set=allowSharedNamespace=true"], capture_output=True, check=True)


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool, from Debian's prometheus package")
def test_each_alert_fires_on_its_fault_and_not_before(tmp_path):
    """Each series is healthy for 20 minutes, then not."""
    faults = {
        "WebhookdDown": ("webhookd_ready", "", "1+0x20 0+0x20"),
        "WebhookdUnreachable": ("webhookd_canary_success", "", "1+0x20 0+0x20"),
        "WebhookdNotEnforcing": ("webhookd_state", 'state="paused"', "0+0x20 1+0x20"),
        "WebhookdNoLeader": ("webhookd_leader", "", "1+0x20 0+0x20"),
        "WebhookdCertificateExpiring": ("webhookd_certificate_expiry_timestamp_seconds", "", "900000+0x20 9000+0x20"),
        "WebhookdPolicyFailing": ("webhookd_policy_results_total", 'result="timeout"', "0+0x20 1+1x20"),
        "WebhookdShedding": ("webhookd_refused_requests_total", 'code="429"', "0+0x20 1+1x20"),
        "WebhookdCacheStale": ("webhookd_cache_age_seconds", "", "20+0x20 400+0x20"),
        "WebhookdGateHidesFindings": ("webhookd_audit_gate_faults", 'policy="a"', "0+0x20 1+0x20"),
        "WebhookdGateIsWrong": ("webhookd_gate_faults_total", 'policy="a"', "0+0x20 1+0x20"),
        "WebhookdSetNeedsRepair": ("webhookd_policy_sets", 'state="orphaned"', "0+0x20 1+0x20"),
        "WebhookdLeaderTaskFailing": ("webhookd_leader_task_failures_total", 'task="a"', "0+0x20 1+1x20"),
        "WebhookdAuditStale": ("webhookd_audit_last_scan_timestamp_seconds", "", "0+60x20 1200+0x20"),
        "WebhookdPolicyPaused": ("webhookd_policy_paused_until_timestamp_seconds", 'policy="a"', "_x21 9000+0x20"),
    }
    rules = CHART / "files/alerts.yaml"
    assert [rule["alert"] for rule in yaml.safe_load(rules.read_text())["groups"][0]["rules"]] == list(faults)
    series = [
        {"series": f'{name}{{job="webhookd",{labels}}}', "values": values} for name, labels, values in faults.values()
    ]
    series.append({"series": 'webhookd_audit_interval_seconds{job="webhookd"}', "values": "60+0x41"})
    firing = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in faults]
    query = 'count by (alertname) (ALERTS{alertstate="firing"})'
    checks = [
        {"expr": query, "eval_time": time, "exp_samples": expected} for time, expected in (("20m", []), ("40m", firing))
    ]
    test = {
        "rule_files": [str(rules)],
        "tests": [{"interval": "1m", "input_series": series, "promql_expr_test": checks}],
    }
    (tmp_path / "test.yaml").write_text(yaml.safe_dump(test))
    subprocess.run(["promtool", "test", "rules", tmp_path / "test.yaml"], check=True)
