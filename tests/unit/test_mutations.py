"""`cel-patch`, and the plans for backstops and for native mutation."""

import itertools
import json

import pytest
import yaml

from tests.support.api import pod, simple
from tests.support.mutations import ORDINARY, PATCHES
from tests.support.process import forked_webhookd
from tests.support.reviews import deployment
from webhookd import library, mutate
from webhookd.errors import LoadError
from webhookd.installation.names import Installation
from webhookd.installation.stored_entries import BACKSTOP, GUARDED, hash_of, marker_of
from webhookd.leader.staging import next_entries
from webhookd.loading.sources import load
from webhookd.registration.fitting import with_gates
from webhookd.registration.registering import Placement, register
from webhookd.testing import admit


def written(tmp_path, policies, exceptions=()):
    (path := tmp_path / "policies.yaml").write_text(
        yaml.safe_dump({"policies": policies, "exceptions": list(exceptions)})
    )
    return path


def plan_of(*policies, **placement):
    return register(load(policies).entries, Placement(Installation(), **placement)).gates


def patch(**parameters):
    return library.cel_patch(resources=parameters.pop("resources", ["pods"]), **parameters)


def test_the_four_usual_patches_apply_once(tmp_path):
    policies = written(tmp_path, PATCHES)
    once = admit(policies, pod(labels={"tier": "a"}, volumes=[{"name": "v", "emptyDir": {}}])).object
    assert once["spec"]["dnsConfig"] == {"options": [{"name": "ndots", "value": "1"}]}
    assert once["spec"]["containers"][0]["imagePullPolicy"] == "Always"
    assert once["spec"]["tolerations"] == [{"key": "spot", "operator": "Exists"}]
    assert (once["metadata"]["annotations"], once["metadata"]["labels"]) == ({"example.com/evict": "true"}, {})
    assert admit(policies, once).patch == []


@pytest.mark.parametrize(
    ("parameters", "has"),
    [
        ({"set": [{"path": "spec.hostNetwork", "value": "false"}]}, {}),
        (
            {"set": [{"path": "spec.containers[*].resources.limits.cpu", "value": "'1000m'"}]},
            {"resources": {"limits": {"cpu": 1}}},
        ),
        (
            {"append": [{"path": "spec.containers[*].ports", "value": "{'containerPort': 80}"}]},
            {"ports": [{"containerPort": 80}]},
        ),
        ({"remove": ["spec.containers[*].ports[*].hostPort"]}, {}),
        ({"set": [{"path": "spec.initContainers[*].image", "value": "item.image"}]}, {}),
    ],
)
def test_what_is_stored_alike_is_no_change_and_needs_no_replica(parameters, has):
    result = admit(patch(reinvoke=False, **parameters), pod(containers=[{"name": "a", "image": "a", **has}]))
    assert (result.allowed, result.patch, result.needs_replica) == (True, [], False)


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ({}, "give `set`, `append` or `remove`"),
        ({"set": [{"path": "spec.dnsConfg.options", "value": "[]"}]}, "did you mean 'dnsConfig'"),
        ({"set": [{"path": "spec.priority", "value": "'high'"}]}, "must be a whole number"),
        ({"set": [{"path": "metadata.labels.a", "value": "unquoted"}]}, "unquoted"),
        ({"set": [{"path": "object.spec.a", "value": "1"}]}, "remove `object.`"),
        ({"set": [{"path": "metadata.name", "value": "'a'"}]}, "cannot change that"),
        ({"set": [{"path": "spec..hostname", "value": "'a'"}]}, "write it like"),
        ({"set": [{"path": "metadata.labels['12']", "value": "'a'"}]}, "digits alone"),
        ({"remove": ["spec.tolerations[0]"]}, "not in an item"),
        ({"append": [{"path": "spec.containers", "value": "{}"}]}, "use inject-container"),
        ({"set": [{"path": "spec.os.name", "value": "'a'"}], "remove": ["spec.os"]}, "join the two"),
        ({"when": "item.a", "remove": ["spec.os"]}, "item"),
    ],
)
def test_a_patch_that_could_not_work_is_refused_with_its_line(tmp_path, parameters, words):
    with pytest.raises(LoadError, match=r"policies\.yaml:\d+") as raised:
        load([written(tmp_path, [{"use": "cel-patch", "resources": ["pods"], "with": parameters}])])
    assert words in str(raised.value)


def test_a_patch_that_raises_refuses_and_one_that_is_not_idempotent_is_reported():
    assert not admit(patch(set=[{"path": "spec.hostname", "value": "object.spec.absent"}]), pod())
    growing = patch(set=[{"path": "spec.containers[*].image", "value": "'a/' + item.image"}])
    assert "cel-patch is not idempotent" in repr(admit(growing, pod()))


def test_a_mutator_gets_no_backstop_where_that_could_be_wrong():
    @mutate("services", reinvoke=True)
    def dual_stack(request):
        request.object["spec"].setdefault("ipFamilyPolicy", "PreferDualStack")

    selected = library.inject_container(containers=[{"name": "a", "image": "a"}], object_selector={"team": "a"})
    plan = plan_of(selected, dual_stack, library.default_labels(labels={"team": "a"}), mutators=True)
    reasons = plan.needs().reasons
    assert "fills in before a backstop" in reasons["dual-stack"]
    assert "list it after default-labels" in reasons["inject-container"]
    assert reasons["default-labels"] == "a write that it would change fails"


def test_a_gate_that_reads_the_name_does_not_believe_a_generated_one(tmp_path):
    (policy := tmp_path / "a.py").write_text(
        "from webhookd import mutate\n@mutate('pods', reinvoke=True)\ndef mark(request):\n"
        "    if not request.name:\n        request.object['spec']['hostname'] = 'a'\n"
    )
    (file := tmp_path / "pods.json").write_text(json.dumps([pod(), pod() | {"metadata": {"generateName": "a-"}}]))
    done = forked_webhookd("check", "-p", policy, file, "--outage", "--gate-mutators", "-o", "json")
    assert [one["needsReplica"] for one in json.loads(done.stdout)["results"]] == [[], ["mark"]]


def test_native_mutation_stops_before_what_it_cannot_do_exactly():
    python = mutate("pods", name="python")(lambda request: None)
    labels, sizes = library.default_labels(labels={"a": "b"}), library.default_resources(limits={"cpu": 1})
    plan = plan_of(labels, python, library.default_resources(limits={"cpu": 1}, timeout_seconds=9), native=True).native
    assert (plan.applied, "after python" in plan.left_out["default-resources"]) == (("default-labels",), True)
    # The API server would make the lone limit the request.
    later = library.default_resources(requests={"cpu": "1m"}, name="later")
    assert "join the two" in plan_of(sizes, later, native=True).native.left_out["default-resources"]


def setting(path, value, **others):
    return patch(set=[{"path": path, "value": value}], **others)


def test_a_value_that_the_api_server_drops_is_not_done_until_its_parents_are_there():
    policy = setting("spec.containers[*].securityContext.capabilities.add", "[]", reinvoke=False)
    first = admit(policy, pod())
    assert (first.needs_replica, admit(policy, first.object).needs_replica) == (True, False)


def test_a_value_that_is_stored_under_another_name_is_never_taken_as_done():
    result = admit(setting("stringData.a", "'x'", resources=["secrets"], reinvoke=False), simple("Secret"))
    assert result.needs_replica


@pytest.mark.parametrize(
    ("policy", "has_backstop"),
    [
        (setting("metadata.labels.a", "'a'", resources=["jobs"]), True),
        (library.default_labels(labels={"a": "b"}, resources=["jobs"]), True),
        (setting("metadata.labels.a", "'a'", resources=["jobs"], when="!has(object.metadata.labels)"), False),
        (library.default_labels(labels={"a": "b"}, resources=["jobs"], object_selector={"job-name": "a"}), False),
        (
            setting(
                "spec.hostname", "'a'", when="object.spec.containers.all(c, has(c.securityContext.appArmorProfile))"
            ),
            False,
        ),
    ],
)
def test_what_the_api_server_adds_to_jobs_and_pods_cannot_hide_a_missed_mutation(policy, has_backstop):
    assert ("fills in before" not in plan_of(policy, mutators=True).needs().reasons[policy.name]) == has_backstop


EACH = "spec.containers[*]"
SIDECAR = library.inject_container(containers=[{"name": "s", "image": "s", "resources": {"limits": {"cpu": 1}}}])


@pytest.mark.parametrize(
    ("first", "later", "is_native"),
    [
        (
            setting(f"{EACH}.resources.limits.memory", "'1Gi'"),
            library.default_resources(requests={"memory": "1Mi"}),
            False,
        ),
        (
            library.default_resources(limits={"cpu": 1}),
            setting("spec.hostname", "object.spec.containers[0].resources.requests.cpu"),
            False,
        ),
        (SIDECAR, patch(remove=[f"{EACH}.resources.limits.cpu"]), False),
        (SIDECAR, setting(f"{EACH}.imagePullPolicy", "item.?imagePullPolicy.orValue('Never')"), False),
        (SIDECAR, setting(f"{EACH}.image", "'a:1'"), False),
        (SIDECAR, setting(f"{EACH}.imagePullPolicy", "'Always'"), True),
        (SIDECAR, library.default_resources(requests={"cpu": "1m"}), True),
        (
            library.default_fields(
                resources=["jobs"], fields={"spec": {"template": {"metadata": {"labels": {"a": "b"}}}}}
            ),
            library.default_labels(labels={"c": "d"}, resources=["jobs"]),
            False,
        ),
    ],
)
def test_a_step_is_left_to_a_replica_if_a_default_after_it_would_mislead_a_later_one(first, later, is_native):
    why = plan_of(first, later, native=True).native.left_out.get(first.name, "")
    assert ("a default would come between" not in why) == is_native


def test_a_mutator_that_must_run_once_is_not_native():
    once = library.default_labels(labels={"a": "b"}, reinvoke=False)
    assert "a second time" in plan_of(once, native=True).native.left_out["default-labels"]


@pytest.mark.parametrize(
    ("flags", "extent", "code"),
    [
        ((), "yes ", 1),
        (("--gate-mutators",), "yes, unless it needs no change", 1),
        (("--gate-native",), "only unusual ones", 0),
    ],
)
def test_the_table_and_check_say_what_an_outage_stops(tmp_path, flags, extent, code):
    policies = written(tmp_path, ORDINARY)
    assert f"jobs.batch {extent}" in " ".join(forked_webhookd("policies", policies, *flags).stdout.split()) + " "
    (file := tmp_path / "all.json").write_text(json.dumps([deployment(pod()), simple("ConfigMap")]))
    done = forked_webhookd("check", "-p", policies, file, "--outage", *flags)
    assert (done.returncode, "outage: Deployment default/web: default-labels" in done.stdout) == (code, bool(code))


def test_no_order_of_writes_leaves_an_entry_failing_open_without_its_backstop():
    def entries(*policies, **placement):
        return with_gates(*register(load(policies).entries, Placement(Installation(), **placement)))

    one, other = (
        library.default_labels(labels={"a": "b"}),
        library.default_resources(limits={"cpu": 1}, timeout_seconds=9),
    )
    states = [
        entries(),
        entries(one),
        entries(one, mutators=True),
        entries(other, mutators=True),
        entries(one, other, mutators=True),
    ]
    for before, wanted in itertools.permutations(states, 2):
        for order in itertools.product(["mutate", "validate"], repeat=3):
            live = dict(before)
            for verb in (*order, "mutate", "validate", "mutate"):
                live[verb] = next_entries(verb, wanted, live)
                backstops = {hash_of(entry) for entry in live["validate"] if marker_of(entry) == BACKSTOP}
                open_ones = [
                    entry
                    for entry in live["mutate"]
                    if marker_of(entry) == GUARDED and entry["failurePolicy"] == "Ignore"
                ]
                assert set(map(hash_of, open_ones)) <= backstops
            assert live == wanted
