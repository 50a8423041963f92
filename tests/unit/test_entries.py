import itertools

import pytest

from tests.support.api import pod
from tests.support.reviews import ask, engine_of, review
from webhookd import mutate, validate
from webhookd.errors import LoadError
from webhookd.installation.names import Installation
from webhookd.registration.size import size_problem
from webhookd.registration.webhooks import policy_webhooks


def refusing(name, *resources, **options):
    return validate(*resources or ["pods"], name=name, **options)(lambda request: "no")


def webhooks(*policies):
    return policy_webhooks(engine_of(*policies).policy_set.entries, Installation(), ["kube-system"])["validate"]


def test_equal_options_share_one_entry_however_they_are_spelt():
    expression = {"matchExpressions": [{"key": "a", "operator": "in", "values": ["b"]}]}
    spellings = itertools.cycle([{"a": "b"}, {"matchLabels": {"a": "b"}}, expression])
    (entry,) = webhooks(*(refusing(f"p{n}", "secrets", "services", object_selector=next(spellings)) for n in range(50)))
    assert entry["clientConfig"]["service"]["path"].split("/")[3:] == [f"p{n}" for n in range(50)]
    assert entry["namespaceSelector"]["matchExpressions"][0]["values"] == ["kube-system", "webhookd"]


def test_warnings_wildcards_and_second_versions_are_a_call_apart():
    resources = ["widgets.v1.example.com", "widgets.v2.example.com", "widgets.example.com", "*"]
    entries = webhooks(refusing("a", *resources), refusing("b", resources[0], mode="warn"))
    assert [(entry["rules"][0]["apiVersions"], entry["failurePolicy"]) for entry in entries] == [
        *(([version], "Fail") for version in ("v1", "v2", "*", "*")),
        (["v1"], "Ignore"),
    ]


VERSIONS = [
    {"name": "a"},
    {"name": "b"},
    {"name": "a", "timeout_seconds": 9},
    {"name": "a", "failure_policy": "Ignore"},
    {"name": "a", "workloads": "enforce"},
    {"name": "a", "namespace_selector": {"x": "y"}},
]


@pytest.mark.parametrize(("wrote", "answers"), list(itertools.product(VERSIONS, repeat=2)))
def test_whichever_version_wrote_the_entry_what_both_forbid_is_refused(wrote, answers):
    path, engine = engine_of(refusing(**wrote)).policy_set.entries[0].path, engine_of(refusing(**answers))
    renamed = wrote["name"] != answers["name"]
    rescoped = path.split("/")[2] != engine.policy_set.entries[0].shared.hash
    assert ask(engine, review(pod()), path)["allowed"] == (renamed and rescoped)
    assert engine.router.route(path).unknown_names == renamed


@pytest.mark.parametrize(
    ("resource", "options", "words"),
    [
        ("pod", {}, "did you mean 'pods'"),
        ("Deployment", {}, "did you mean 'deployments'"),
        ("deploymnts.apps", {}, "did you mean 'deployments'"),
        ("deployment.v1.apps", {}, "did you mean 'deployments'"),
        ("deployments.apps.v1", {}, "version goes before the group"),
        ("rolebindings.rbac.k8s.io", {}, "did you mean 'rolebindings'"),
        ("*.app", {}, "did you mean 'apps'"),
        ("pods.v2", {}, "only the version v1"),
        ("pods/exce", {}, "did you mean 'exec'"),
        ("pods/exec", {"object_selector": {"a": "b"}}, "would never match"),
        ("pods/exec", {"operations": ["create"]}, "never sees CREATE; use CONNECT"),
        ("validatingwebhookconfigurations", {}, "never sends"),
        ("pods", {"mdoe": "warn"}, "did you mean 'mode'"),
        ("pods", {"mode": "deny"}, "use one of: enforce, warn, audit"),
        ("pods", {"reinvoke": True}, "only mutators"),
        ("pods", {"timeout_seconds": 31}, "from 1 to 30"),
        ("pods", {"object_selector": {"a": 1}}, "put it in quotes"),
        ("pods", {"object_selector": {"matchLabel": {"a": "b"}}}, "did you mean 'matchLabels'"),
        (
            "pods",
            {
                "object_selector": {
                    "matchLabels": {"a": "b"},
                    "matchExpressions": [{"key": "a", "operator": "DoesNotExist"}],
                }
            },
            "no labels can",
        ),
        ("pods", {"namespace_selector": {"kubernetes.io/metadata.name": "kube-system"}}, "never judged"),
        ("pods", {"match_conditions": ["true"]}, "a name and a CEL expression"),
    ],
)
def test_a_policy_that_is_wrong_or_could_never_match_does_not_load(resource, options, words):
    with pytest.raises(LoadError, match=words):
        webhooks(refusing("a", resource, **options))


def test_a_mutator_may_not_yield_or_take_deletes():
    with pytest.raises(LoadError, match="yields"):
        mutate("pods", name="a")(lambda request: (yield))
    with pytest.raises(LoadError, match="no object to mutate"):
        mutate("pods", operations=["DELETE"])


@pytest.mark.parametrize(("count", "fits"), [(680, True), (860, False)])
def test_entries_that_would_not_fit_in_etcd_with_two_cas_are_a_problem(count, fits):
    policies = [refusing(f"p{n}", "pods/status", object_selector={"a": f"v{n}"}) for n in range(count)]
    assert (size_problem(webhooks(*policies)) is None) == fits
