import asyncio
import json
import sys
import threading
import time

import pytest

from tests.support.api import pod, simple
from tests.support.reviews import ask, deployment, engine_of, patch_in, review
from webhookd import Violation, mutate, validate
from webhookd.admission.review import decode_review
from webhookd.engine.runner import MAX_STUCK_CALLS
from webhookd.engine.threads import LANE_THREADS

POD = review(pod())


def validator(function, *resources, name="rule", **options):
    return validate(*resources or ["pods"], name=name, **options)(function)


def labeller(name, **options):
    return mutate("pods", name=name, **options)(
        lambda request: request.object["metadata"]["labels"].update({name: str(len(request.labels))})
    )


def message(response):
    return response["status"]["message"]


def test_every_violation_of_every_policy_is_listed():
    async def yielding(request):
        yield "one"
        yield Violation("two", field="spec")

    response = ask(
        engine_of(
            validator(yielding, name="a"), validator(lambda r: ["three"], name="b"), validator(lambda r: [], name="c")
        ),
        POD,
    )
    assert (response["allowed"], response["status"]["code"]) == (False, 403)
    assert message(response) == "3 violations\n- a: one\n- a: spec: two\n- b: three"


@pytest.mark.parametrize("result", [False, True, 0, "", {}, {"allowed": True}, [None], b"no", [["nested"]], iter([1])])
def test_nonsense_is_never_an_allow(result):
    response = ask(engine_of(validator(lambda request: result)), POD)
    assert (response["allowed"], response["status"]["code"]) == (False, 500)
    assert message(response).startswith("rule: the policy gave ")


async def exits(request):
    sys.exit(0)


async def cancels(request):
    raise asyncio.CancelledError


async def exits_later(request):
    await asyncio.sleep(0)
    sys.exit(0)


async def waits(request):
    await asyncio.sleep(60)


async def blocks(request):
    time.sleep(0.3)


def spins(request):
    while True:
        pass


def endless(request):
    while True:
        yield "again"


def rebinds(request):
    request.object = {}


def edits_labels(request):
    request.labels["a"] = "b"


@pytest.mark.parametrize(
    "function", [exits, cancels, exits_later, waits, blocks, spins, endless, rebinds, edits_labels]
)
@pytest.mark.parametrize("failure_policy", ["Fail", "ignore"])
def test_a_failing_policy_is_answered_as_its_failure_policy_says(function, failure_policy):
    response = ask(engine_of(validator(function, failure_policy=failure_policy)), POD, timeout=0.3)
    assert response["allowed"] == (failure_policy == "ignore")
    assert (response["warnings"][0] if response["allowed"] else message(response)).startswith("rule: the policy ")


def test_a_stuck_policy_fails_fast_and_its_neighbour_is_still_heard():
    release = threading.Event()
    stuck = validator(lambda request: release.wait(60) and None, name="stuck", failure_policy="Ignore")
    engine = engine_of(stuck, validator(lambda request: "no", name="sound", failure_policy="Ignore"))
    try:
        for _ in range(4):
            assert ask(engine, POD, timeout=0.5)["warnings"][0] == "stuck: the policy did not answer in time"
        response = ask(engine, POD)
        assert (message(response), response["warnings"]) == (
            "sound: no",
            ["stuck: the policy is still stuck in earlier reviews"],
        )
    finally:
        release.set()


def test_plain_functions_share_one_thread_and_async_ones_use_the_loop():
    async def on_loop(request):
        return threading.current_thread().name

    plain = [validator(lambda request: str(threading.get_ident()), name=name) for name in "ab"]
    lines = message(ask(engine_of(plain[0], validator(on_loop), plain[1]), POD)).split("\n- ")[1:]
    assert lines[0] == f"rule: {threading.current_thread().name}"
    assert lines[1][3:] == lines[2][3:] != str(threading.get_ident())


def test_modes():
    engine = engine_of(
        *(validator(lambda request: "line\nbreak", name=mode, mode=mode.upper()) for mode in ("warn", "audit"))
    )
    assert ask(engine, POD) == {
        "uid": "4711",
        "allowed": True,
        "warnings": ["warn: line\\nbreak"],
        "auditAnnotations": {"warned": '{"warn": "line\\\\nbreak"}', "audited": '{"audit": "line\\\\nbreak"}'},
    }
    response = ask(engine_of(labeller("a", mode="warn")), POD, "/mutate")
    assert (patch_in(response), response["warnings"]) == ([], ["a: would add /metadata/labels/a"])


def test_mutators_run_in_order_and_an_unfinished_edit_is_dropped():
    @mutate("pods", failure_policy="Ignore")
    async def half(request):
        request.object["spec"].clear()
        raise RuntimeError

    patch = patch_in(ask(engine_of(labeller("a"), half, labeller("b")), POD, "/mutate"))
    assert [(each["path"], each["value"]) for each in patch] == [
        ("/metadata/labels/a", "0"),
        ("/metadata/labels/b", "1"),
    ]


def test_a_mutator_cannot_damage_anothers_constant():
    constant = {"name": "side"}
    adding = mutate("pods", name="adding")(lambda request: request.object["spec"]["containers"].append(constant))
    editing = mutate("pods", name="editing")(lambda request: request.object["spec"]["containers"][1].update(image="x"))
    assert patch_in(ask(engine_of(adding, editing), POD, "/mutate"))[0]["value"] == {"name": "side", "image": "x"}
    assert constant == {"name": "side"}


@pytest.mark.parametrize(
    "function", [lambda request: request.object, lambda request: request.object.update(a=object())]
)
def test_a_mutator_that_returns_or_leaves_nonsense_is_an_error(function):
    response = ask(engine_of(labeller("a"), mutate("pods", name="bad")(function)), POD, "/mutate")
    assert (response["status"]["code"], "patch" in response) == (500, False)


@pytest.mark.parametrize(
    ("new", "judged"),
    [
        ({"finalizers": ["b"], "ownerReferences": [{"uid": "1"}]}, False),
        ({"resourceVersion": "9"}, False),
        ({"finalizers": ["a", "b"], "ownerReferences": [{"uid": "1"}]}, True),
        ({"finalizers": ["c"]}, True),
        ({"labels": {"smuggled": "in"}}, True),
    ],
)
def test_only_an_update_that_just_lets_go_is_not_judged(new, judged):
    old, obj = pod(), pod()
    old["metadata"] |= {"finalizers": ["a", "b"], "ownerReferences": [{"uid": "1"}]}
    obj["metadata"] |= new
    assert ask(engine_of(validator(lambda request: "no")), review(obj, old))["allowed"] != judged


@pytest.mark.parametrize(
    ("images", "allowed"), [(["bad1"], True), (["good", "bad1"], True), (["bad2"], False), (["bad1", "bad1"], False)]
)
def test_allow_existing_keeps_an_old_violation_but_no_new_or_changed_one(images, allowed):
    def no_bad(request):
        for index, each in enumerate(request.object["spec"]["containers"]):
            if each["image"].startswith("bad"):
                yield Violation("bad image", f"spec.containers[{index}].image")

    update = review(pod(containers=[{"image": image} for image in images]), pod(image="bad1"))
    assert ask(engine_of(validator(no_bad, allow_existing=True)), update)["allowed"] == allowed
    assert not ask(engine_of(validator(no_bad)), update)["allowed"]


@pytest.mark.parametrize(
    ("declared", "sent", "matches"),
    [
        ("pods", "pods/ephemeralcontainers", True),
        ("pods", "pods/resize", True),
        ("pods", "pods/status", False),
        ("deployments", "deployments/scale", False),
        ("*", "secrets", True),
        ("*", "leases", False),
        ("*", "clusterroles", False),
        ("widgets.example.com", "widgets.v2.example.com", True),
        ("widgets.v1.example.com", "widgets.v2.example.com", False),
    ],
)
def test_resources_match(declared, sent, matches):
    update = review(simple("Pod", "new"), simple("Pod"), sent)
    assert ask(engine_of(validator(lambda request: "no", declared)), update)["allowed"] != matches


def test_the_routes_for_hand_written_entries():
    engine = engine_of(
        validator(lambda request: "no", name="by-namespace", namespace_selector={"a": "b"}),
        validator(lambda request: "no", name="by-object", object_selector={"a": "b"}),
    )
    assert ask(engine, POD)["warnings"][0].startswith("by-namespace: skipped")
    assert message(ask(engine, review(pod(), pod(labels={"a": "b"})))) == "by-object: no"
    assert message(ask(engine, POD, "/validate/by-namespace")) == "by-namespace: no"
    assert [engine.route(path) for path in ("/validate/other", "/mutate/by-object", "/validate/", "/", "*")] == [
        None
    ] * 5


def test_a_workload_is_judged_after_our_mutators():
    needs = validator(
        lambda request: None if "a" in request.labels else Violation("add a", "metadata.labels"), workloads="enforce"
    )
    sent = review(deployment(pod()), resource="deployments")
    assert message(ask(engine_of(needs), sent)) == "rule: spec.template.metadata.labels: add a"
    assert ask(engine_of(needs, labeller("a")), sent) == {"uid": "4711", "allowed": True}
    assert ask(engine_of(needs, labeller("a", namespace_selector={"may": "apply"})), sent)["allowed"]
    assert not ask(engine_of(needs, labeller("a", object_selector={"does": "not"})), sent)["allowed"]


def test_a_generator_may_also_return_a_violation():
    def both(request):
        yield "one"
        return Violation("two")

    assert message(ask(engine_of(validator(both)), POD)).endswith("- rule: one\n- rule: two")


@pytest.mark.parametrize(
    ("field", "allowed"), [("spec.containers[0]", False), ("metadata.labels", True), ("spec", True)]
)
def test_a_changed_container_is_a_changed_violation_but_another_label_is_not(field, allowed):
    policy = validator(lambda request: Violation("no", field), allow_existing=True)
    assert ask(engine_of(policy), review(pod(labels={"a": "b"}, image="new"), pod()))["allowed"] == allowed


def test_a_spinning_policy_gets_one_call_at_a_time_until_it_answers():
    engine = engine_of(validator(lambda request: (request.name == "spin" and spins(request)) or None))
    poison, healthy = (decode_review(json.dumps(review(pod(name))).encode()) for name in ("spin", "web"))

    async def reasons(*reviews):
        verdicts = await asyncio.gather(*(engine.answer(engine.route("/validate"), each, 0.5) for each in reviews))
        return [verdict.outcomes[0].reason for verdict in verdicts]

    for _ in range(4):
        asyncio.run(reasons(poison))
    assert asyncio.run(reasons(poison, healthy)) == ["did not answer in time", "is still stuck in earlier reviews"]
    assert asyncio.run(reasons(healthy)) == [""]
    assert asyncio.run(reasons(healthy, healthy)) == ["", ""]


def test_calls_that_were_waiting_do_not_each_get_stuck_too():
    release, entered = threading.Event(), []

    def blocks(request):
        entered.append(request.name)
        release.wait(60)

    engine = engine_of(validator(blocks))
    route, body = engine.route("/validate"), json.dumps(POD).encode()

    async def stream():
        calls = (engine.answer(route, decode_review(body), 1 + number / 100) for number in range(100))
        return await asyncio.gather(*calls)

    try:
        assert not any(verdict.allowed for verdict in asyncio.run(stream()))
    finally:
        release.set()
    assert len(entered) <= LANE_THREADS + MAX_STUCK_CALLS
