"""An installation that is ready but enforces nothing says why: in the log, in `wait` and in `doctor`."""

import json

import pytest

from tests.support.api import path_of, pod, simple
from tests.support.built_in_cases import service
from tests.support.control_plane import ControlPlane
from tests.support.installation import FORBIDDEN, KINDS, MUTATING, TEAM, VALIDATING, Installation
from tests.support.scale import scaled
from tests.support.waiting import eventually, throughout
from webhookd import library
from webhookd.installation import names
from webhookd.loading.sources import load
from webhookd.registration.webhooks import policy_webhooks

MANY_SELECTORS = """
    from webhookd import validate

    policies = [
        validate("secrets", name=f"p{{n}}", object_selector={{"a": f"v{{n}}"}})(lambda request: "no") for n in range({})
    ]
"""


def says_everywhere(site, replica, words):
    eventually(lambda: words in replica.log)
    eventually(lambda: words in site.command("wait", "--timeout=0").stdout)
    assert words in site.command("doctor", ask=[replica]).stdout


def test_a_configuration_that_is_marked_as_a_hook_or_missing(site):
    site.api.patch(VALIDATING, site.name, "", {"metadata": {"annotations": {"helm.sh/hook": "pre-delete"}}})
    replica = site.spawn(TEAM).until_ready()
    says_everywhere(site, replica, "is marked as Helm's uninstall hook")
    site.api.delete(VALIDATING, site.name)
    eventually(lambda: "does not exist" in site.command("wait", "--timeout=0", "-n", site.namespace).stdout)


@pytest.mark.parametrize(
    ("policies", "words"),
    [(None, "no policy is loaded"), ("policies: [{use: pinned-images, mode: audit}]", "only warns or audits")],
)
def test_policies_that_refuse_nothing(site, policies, words):
    (replica,) = site.start(*([site.source(policies, ".yaml")] if policies else []), count=1)
    says_everywhere(site, replica, words)
    assert (site.command("wait").returncode, site.command("doctor").returncode) == (0, 1)


@pytest.mark.parametrize("resource", ["mutatingwebhookconfigurations", "secrets"])
def test_a_denial_of_our_write_is_the_state_invalid_in_the_api_servers_words(site, resource):
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": [resource]}
    constraints = {"resourceRules": [{**rule, "resourceNames": [site.name, f"{site.name}-tls"]}]}
    validation = {"expression": "false", "message": "the platform says no", "reason": "Forbidden"}
    guard = simple(
        "ValidatingAdmissionPolicy", site.name, spec={"matchConstraints": constraints, "validations": [validation]}
    )
    binding = {"policyName": site.name, "validationActions": ["Deny"]}
    site.api.create(guard)
    site.api.create(simple("ValidatingAdmissionPolicyBinding", site.name, spec=binding))
    secret, configuration = simple("Secret", f"{site.name}-tls"), path_of(MUTATING, site.name) + "?dryRun=All"
    eventually(lambda: 403 in (site.write(secret).status, site.api.call("PATCH", configuration, {}).status))
    replica = site.spawn(TEAM)
    says_everywhere(site, replica, "the platform says no")
    assert "invalid - " in site.command("status").stdout
    assert replica.metric('webhookd_state{state="invalid"')
    site.api.delete("ValidatingAdmissionPolicyBinding", site.name)
    site.until_enforcing()
    eventually(lambda: site.command("wait", "--timeout=0").returncode == 0)
    eventually(lambda: "ownerReferences" in site.configuration(MUTATING)["metadata"])


@pytest.mark.skipif(scaled(True, False), reason="the API server takes a minute over 900 entries; run `make soak`")
def test_entries_that_fit_only_with_one_ca_are_reported_early_and_a_smaller_version_recovers(site):
    flags = ["--settle-time=0"]
    (crowded,) = site.start(site.source(MANY_SELECTORS.format(900)), *flags, count=1)
    assert "during a CA rotation" in crowded.log
    assert site.command("doctor").stdout.startswith("FAULT 901 entries in one configuration")
    old = site.ask_for_rotation()
    eventually(lambda: site.annotation("state") == "invalid")
    assert "large" in site.annotation("message")
    # Nearly the most that gives no warning.
    smaller = site.replace(crowded, site.source(MANY_SELECTORS.format(680)), *flags)
    site.until_enforcing(smaller.status["fingerprint"])
    site.until_served(old)
    assert ("during a CA rotation" in smaller.log, len(site.trusted)) == (False, 2)


def test_replicas_agree_whatever_their_hash_seeds_and_doctor_names_those_that_do_not(site):
    source = site.source("""
        import os
        from webhookd import library, validate

        policies = [library.required_labels(keys=[key], name=f"needs-{key}") for key in {"a", "b", "c", "d", "e"}]
        several = validate(*{"secrets", "services", "configmaps"}, name=os.environ.get("NAME", "several"))(print)
    """)
    replicas = [site.spawn(source, PYTHONHASHSEED=seed).until_ready() for seed in "12"]
    assert replicas[0].status["policies"] != replicas[1].status["policies"]
    assert replicas[0].status["fingerprint"] == replicas[1].status["fingerprint"]
    site.until_enforcing()
    odd = site.spawn(source, NAME="odd").until_ready()
    assert "replicas of one version loaded different policies" in site.command("doctor", ask=[*replicas, odd]).stdout


def test_argo_cds_configurations_get_no_owner(site):
    site.start(TEAM, count=1)
    eventually(lambda: "ownerReferences" in site.configuration()["metadata"])
    site.api.patch(VALIDATING, site.name, "", {"metadata": {"annotations": {"argocd.argoproj.io/tracking-id": "a"}}})
    eventually(lambda: "ownerReferences" not in site.configuration()["metadata"])


def test_a_refused_owner_is_a_note_and_is_not_tried_again(tmp_path):
    def refusals():
        lines = plane.api.call("GET", "/metrics").message.splitlines()
        return [line for line in lines if "OwnerReferences" in line and 'rejected="true"' in line and "_count" in line]

    with ControlPlane(tmp_path, "--enable-admission-plugins=OwnerReferencesPermissionEnforcement") as plane:
        site = Installation(plane, tmp_path)
        try:
            replicas = site.start(TEAM, "--settle-time=0", "--lease-duration=3s", count=1)
            for kind, name in (("Secret", f"{site.name}-tls"), ("Lease", site.name)):
                site.api.patch(kind, name, site.namespace, {"metadata": {"ownerReferences": None}})
            assert site.command("rotate", "--revoke", ask=replicas).returncode == 0
            eventually(lambda: len(replicas[0].status["notes"]) == 4)
            before = refusals(), site.secret, *map(site.configuration, KINDS)
            assert before[0]
            throughout(lambda: (refusals(), site.secret, *map(site.configuration, KINDS)) == before, 3, every=1)
            doctor = site.command("doctor", ask=replicas)
            assert (doctor.returncode, doctor.stdout.count("does not let us set the owner")) == (0, 4)
            assert (site.write(FORBIDDEN).status, "no longer leading" in replicas[0].log) == (403, False)
        finally:
            site.close()


def test_a_refused_entry_holds_up_no_other_and_its_policy_keeps_its_old_one(site):
    def version(condition, *others):
        conditions = {"matchConditions": [{"name": "odd", "expression": condition}]} if condition else {}
        policies = [{"use": "pinned-images", **conditions}, {"use": "pod-security", "with": {"level": "baseline"}}]
        return site.source(json.dumps({"policies": [*policies, *({"use": use} for use in others)]}), ".yaml")

    def all_are_enforced():
        forbidden = (pod(image="web"), pod(hostPID=True), service(type="NodePort"))
        return [site.write(obj).status for obj in (pod(), *forbidden)] == [201, 403, 403, 403]

    (replica,) = site.start(version(None), count=1)
    # Its text names another entry, which must not be taken for the one at fault.
    broken = version("size('webhooks[1].rules') == 'a' || true", "service-types")
    replica = site.replace(replica, broken)
    says_everywhere(site, replica, "refuses the entry of pinned-images")
    assert "refuses the entry of pinned-images" in site.command("status").stdout
    eventually(all_are_enforced)
    entries = site.entries()
    replica = site.replace(replica, broken)
    eventually(lambda: "refuses the entry of pinned-images" in replica.log)
    assert (site.entries(), all_are_enforced()) == (entries, True)
    site.until_enforcing(site.replace(replica, version("true", "service-types")).status["fingerprint"])
    assert ("kept-" in str(site.configuration()), all_are_enforced()) == (False, True)


@pytest.mark.parametrize(
    "expression",
    [
        *("object.a", "object.?a.orValue(true)", "oldObject.a[0].b", "request.name", "size(object)", "'a'", "[true]"),
        *("has(object.a) ? object.a : true", "object.a + object.b", "object.a.map(x, true)", "dyn(true)"),
        *("object.a == true", "request.dryRun", "!object.a", "object.a && true", "object.a.startsWith('a')"),
        *("has(object.a) ? true : false", "object.?a.hasValue()", "request.?dryRun.orValue(false)", "[true][0]"),
    ],
)
def test_loading_and_the_api_server_agree_on_what_is_a_condition(plane, expression):
    policy_set = load([library.service_types(match_conditions=[{"name": "a", "expression": expression}])])
    entries = policy_webhooks(policy_set.entries, names.Installation(), [])["validate"]
    assert plane.api.dry_run(simple(VALIDATING, webhooks=entries)).ok == (not policy_set.mistakes)
