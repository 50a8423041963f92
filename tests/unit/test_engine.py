import asyncio
import sys
import threading
import time

import pytest

from tests.support.api import pod, simple
from tests.support.reviews import ask, deployment, engine_of, patch_in, review
from webhookd import Violation, mutate, validate
from webhookd.engine.calls import MAX_MESSAGE_LENGTH
from webhookd.engine.outcome import MAX_REFUSAL_LENGTH
from webhookd.library import pod_security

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


def returns_late(request):
    time.sleep(0.3)


async def exits_in_a_task(request):
    await asyncio.create_task(exits(request))


async def cancels_itself(request):
    asyncio.current_task().cancel()
    await asyncio.sleep(0)


def rebinds(request):
    request.object = {}


def edits_labels(request):
    request.labels["a"] = "b"


@pytest.mark.parametrize(
    "function",
    [exits, cancels, exits_later, waits, blocks, returns_late, exits_in_a_task, cancels_itself, rebinds, edits_labels],
)
@pytest.mark.parametrize("failure_policy", ["Fail", "ignore"])
def test_a_failing_policy_is_answered_as_its_failure_policy_says(function, failure_policy):
    response = ask(engine_of(validator(function, failure_policy=failure_policy)), POD, timeout=0.3)
    assert response["allowed"] == (failure_policy == "ignore")
    assert (response["warnings"][0] if response["allowed"] else message(response)).startswith("rule: the policy ")


def test_the_neighbours_of_a_stuck_policy_are_still_heard():
    release = threading.Event()
    stuck = validator(lambda request: release.wait(60) and None, name="stuck", failure_policy="Ignore")
    sound = [validator(lambda request: "no", name=name, failure_policy="Ignore") for name in "ab"]
    try:
        response = ask(engine_of(sound[0], stuck, sound[1]), POD, timeout=3)
    finally:
        release.set()
    assert message(response) == "2 violations\n- a: no\n- b: no"
    assert response["warnings"] == ["stuck: the policy did not answer in time"]


def then_raises(request):
    yield "found"
    raise KeyError


async def then_waits(request):
    yield "found"
    await asyncio.sleep(60)


def endless(request):
    while True:
        yield "found"


@pytest.mark.parametrize("function", [then_raises, then_waits, endless])
def test_a_violation_that_was_found_before_a_failure_still_counts(function):
    response = ask(engine_of(validator(function, failure_policy="Ignore")), POD, timeout=0.5)
    assert (response["status"]["code"], "- rule: found" in message(response)) == (403, True)
    assert len(message(response)) < 1.3 * MAX_REFUSAL_LENGTH


def test_a_message_is_cut_and_made_valid():
    response = ask(engine_of(validator(lambda request: request.warn("\ud800") or "é" * 10**6)), POD)
    assert (len(message(response)), response["warnings"]) == (len("rule: ") + MAX_MESSAGE_LENGTH, ["rule: \\ud800"])


@pytest.mark.parametrize("part", ["object", "old_object"])
def test_a_validator_cannot_hide_anything_from_another(part):
    calls = []

    async def empties(request):
        calls.append(1)
        getattr(request, part)["spec"].clear()
        request.user.extra.clear()

    def looks(request):
        return f"{len(getattr(request, part)['spec'])} {len(request.user.extra)}"

    engine = engine_of(validator(empties, name="a"), validator(looks, name="b"), pod_security(level="baseline"))
    sent = review(pod(hostPID=True), pod(hostIPC=True, labels={"a": "<"}), userInfo={"extra": {"a": []}})
    for _ in range(2):
        assert [line[:20] for line in message(ask(engine, sent)).split("\n- ")[1:]] == [
            "pod-security: spec.h",
            "b: 2 1",
        ]
    assert len(calls) == 3, "a validator that is known to edit gets its own copy, and runs only once"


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
    "function",
    [
        lambda request: request.object,
        *(
            lambda request, a=a: request.object.update(a=[{"b": a}])
            for a in (object(), b"a", float("nan"), float("inf"))
        ),
    ],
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
    assert [
        engine.router.route(path)
        for path in ("/validate/other", "/mutate/by-object", "/validate/", "/validate/by-object/pods", "*")
    ] == [None] * 5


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
