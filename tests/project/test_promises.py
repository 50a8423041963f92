"""What a release offered keeps working, and what it stored keeps opening. Add to the fixtures; never change them."""

import inspect
import json

import msgspec
import pytest
import typer.main
import yaml

import webhookd
from tests.support.registry import ANY_KEY
from tests.support.release import RELEASES, unpack_release
from tests.support.reviews import engine_of
from tests.support.tools import ROOT
from webhookd import library, testing
from webhookd.audit.report_format import build_report, filed_in
from webhookd.cli.main import app
from webhookd.cluster.references import configurations_of
from webhookd.errors import Problem
from webhookd.installation.canary import CanaryReply
from webhookd.installation.names import Installation
from webhookd.installation.policy_pauses import PolicyPause, policy_pauses
from webhookd.installation.policy_sets import SetRules, stored_in
from webhookd.installation.status import AuditStatus, LeaderReport, LeafStatus, ReplicaNeeds, ReplicaStatus
from webhookd.leader.rotation import Lifetimes
from webhookd.leader.steps import Goal, Observed, TermState, next_steps
from webhookd.loading.file_format import BUILT_IN_POLICIES, EXCEPTION_KEYS
from webhookd.loading.set_files import with_stored_sets
from webhookd.loading.sources import load
from webhookd.pki.keyring import read_keyring
from webhookd.policy.options import MutateOptions, ValidateOptions
from webhookd.registration.webhooks import policy_webhooks
from webhookd.server.metrics import Metrics, Tally

FIXTURES = ROOT / "tests/fixtures"


def public(thing):
    return sorted(name for name in {*dir(thing), *getattr(thing, "__annotations__", ())} if not name.startswith("_"))


def value_paths(schema, prefix=""):
    for key, inner in schema.get("properties", {}).items():
        yield from value_paths(inner, f"{prefix}{key}.") if "properties" in inner else [prefix + key]


def surface():
    status = ReplicaStatus(leaf=LeafStatus(), state="enforcing", canary=True, audit=AuditStatus(), sets={})
    commands = typer.main.get_command(app).commands
    groups = {
        **{module.__name__: module.__all__ for module in (webhookd, library, testing)},
        **{
            each.__name__: public(each)
            for each in (webhookd.AdmissionRequest, webhookd.Violation, webhookd.Cache, testing.Result)
        },
        "admit": inspect.signature(testing.admit).parameters,
        "options": ValidateOptions.__annotations__ | MutateOptions.__annotations__,
        "exceptions": EXCEPTION_KEYS,
        **{f"use {use}": built_in.parameters for use, built_in in BUILT_IN_POLICIES.items()},
        **{
            f"command {name}": [
                flag for each in command.params for flag in (*each.opts, *each.secondary_opts) if flag[0] == "-"
            ]
            for name, command in commands.items()
        },
        "values": value_paths(json.loads((ROOT / "helm/webhookd/values.schema.json").read_text())),
        "metrics": [metric.name for metric in Metrics({"": (Tally([]), lambda: status)}).collect()],
    }
    return {group: sorted(names) for group, names in groups.items()}


def test_the_public_surface_is_the_pinned_one():
    assert surface() == yaml.safe_load((FIXTURES / "public-surface.yaml").read_text())


@pytest.mark.parametrize("commit", RELEASES)
def test_a_release_s_surface_is_all_still_there(tmp_path, commit):
    released, now = (
        yaml.safe_load((unpack_release(tmp_path, commit) / "tests/fixtures/public-surface.yaml").read_text()),
        surface(),
    )
    assert {group: gone for group, names in released.items() if (gone := {*names} - {*now[group]})} == {}


def test_what_0_2_0_adds_to_the_stored_formats_opens_whole():
    stored = json.loads((FIXTURES / "stored-by-0.2.0.json").read_text())
    annotations, report = stored["configuration"]["metadata"]["annotations"], stored["report"]
    assert policy_pauses(stored["configuration"], 1000) == {
        "team": PolicyPause("ada", "too strict", 2000),
        "spot": PolicyPause(),
    }
    needs = msgspec.json.decode(annotations["webhookd/needs-replica"], type=ReplicaNeeds)
    assert needs == ReplicaNeeds("0123456789ab", {"pods": ["team"]}, {"team": "it is Python"})
    said = msgspec.json.decode(stored["lease"]["webhookd/report"], type=LeaderReport)
    assert said == LeaderReport("pod_1", True, "refused", Problem("nothing is enforced", "load a policy"))
    assert build_report("webhookd", "shop", list(filed_in(report)), report, 5000, passed=3) == report
    verifying = library.verify_images(images=["registry.example.com/shop"], keys=[ANY_KEY])
    assert [entry.path for entry in engine_of(verifying).policy_set.entries] == stored["paths"]


def test_the_stored_sets_of_format_3_open_whole():
    stored = json.loads((FIXTURES / "stored-format-3.json").read_text())
    copy = stored_in({"data": {"sets.json": json.dumps(stored["sets.json"])}})
    assert json.loads(msgspec.json.encode(copy)) == stored["sets.json"]
    assert [entry.path for entry in with_stored_sets(load([]), copy, SetRules()).entries] == stored["paths"]


def stored_goal():
    selected = {"namespace_selector": {"tier": "batch"}, "match_conditions": [{"name": "always", "expression": "true"}]}
    policies = [
        webhookd.validate("pods", "nodes", name="team")(print),
        webhookd.validate("*", name="everything", mode="warn")(print),
        webhookd.mutate("widgets.example.com", name="spot", reinvoke=True, **selected)(print),
    ]
    webhooks = policy_webhooks(engine_of(*policies).policy_set.entries, Installation(), ["kube-system"])
    return Goal(Installation(), webhooks, "0123456789ab", Lifetimes(365 * 86400, 30 * 86400, 120))


def test_format_1_opens_whole_and_only_our_own_conditions_and_the_preview_s_kinds_change():
    """Caught while a new CA settles, when every key and annotation is in use. The keys were made for this file."""
    stored = json.loads((FIXTURES / "stored-format-1.json").read_text())
    keyring = read_keyring(stored["secret"])
    assert keyring.usable_leaf(stored["now"], Installation().host).issuers([keyring.signer])
    assert keyring.next_signer
    assert keyring.as_patch()["data"] == stored["secret"]["data"]
    assert keyring.as_patch()["metadata"]["annotations"].items() < stored["secret"]["metadata"]["annotations"].items()
    targets = {ref: stored[verb] for verb, ref in configurations_of(Installation()).items()}
    observed = Observed(stored["now"], targets, stored["secret"])
    steps = list(next_steps(stored_goal(), observed, TermState(obstacle=None)))
    assert [step.ref for step in steps] == list(targets)
    for step in steps:
        assert step.patch.keys() == {"webhooks"}
        assert without_own_conditions(step.patch) == without_own_conditions(step.read)


def without_own_conditions(configuration):
    return [
        entry
        | {"rules": [rule for rule in entry["rules"] if rule["resources"] != ["rollouts"]]}
        | {"matchConditions": [c for c in entry.get("matchConditions", ()) if "webhookd/" not in c["name"]]}
        for entry in configuration["webhooks"]
    ]


def test_the_canary_reply_of_format_1_is_understood():
    assert CanaryReply.parse("canary: webhookd/canary n f pod_1 ready") == CanaryReply("n", "f", "pod_1", True)
