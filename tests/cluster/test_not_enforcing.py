"""An installation that is ready but enforces nothing says why: in the log, in `wait` and in `doctor`."""

import pytest

from tests.support.api import path_of, simple
from tests.support.control_plane import ControlPlane
from tests.support.installation import FORBIDDEN, KINDS, MUTATING, TEAM, VALIDATING, Installation
from tests.support.scale import scaled
from tests.support.waiting import eventually, throughout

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
    assert (site.command("wait").returncode, site.command("doctor").returncode) == (0, 0)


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
