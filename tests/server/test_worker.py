"""No policy can stop a replica: what happens to the worker, and to the reviews around the one that broke it."""

import json
import textwrap
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.api import pod
from tests.support.process import Server, patched_program, webhookd
from tests.support.reviews import deployment, patch_in, review
from tests.support.scale import scaled
from tests.support.waiting import eventually, throughout
from webhookd.worker.progress import PROGRESS_BYTES

PRELUDE = """
import asyncio, logging, os, pathlib, re, signal, sys, time
from webhookd import *
from webhookd import library
"""
# For each: whether it is async, what it does to the Pod named `poison`, what the client is told, and the cause.
FAULTS = {
    "holds the GIL": ("", "re.fullmatch('(a+)+', 'a' * 60 + '!')", "froze its worker", "frozen"),
    "blocks the loop": ("async", "time.sleep(600)", "froze its worker", "frozen"),
    "segfaults": ("", "signal.raise_signal(signal.SIGSEGV)", "ended its worker (segmentation fault)", "died"),
    "exits": ("async", "os._exit(0)", "ended its worker (exit code 0)", "died"),
    "leaks": ("", "[time.sleep(0.01) or b'x' * 2**22 for _ in range(200)]", "took its worker past 128 MiB", "memory"),
}


def serving(folder, text, *arguments, **options):
    (folder / "rules.py").write_text(PRELUDE + textwrap.dedent(text))
    return Server(folder, "rules.py", *arguments, forked=True, **options)


def said(server, name="web", path="/validate", **labels):
    """Ask as the API server does, which tries again after a 429."""
    status, text, _ = eventually(lambda: (reply := server.post(path, review(pod(name, labels))))[0] != 429 and reply)
    assert status == 200, text
    response = json.loads(text)["response"]
    return response["status"]["message"] if "status" in response else response.get("warnings", "allowed")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_policy_that_breaks_its_worker_fails_only_its_own_write(tmp_path, fault):
    kind, action, words, cause = FAULTS[fault]
    policies = f"""
        @validate("pods", timeout_seconds=10)
        def neighbour(request):
            while request.name == "waiting" and not os.path.exists("release"):
                pathlib.Path("entered").touch()
                time.sleep(0.01)
            return request.labels.get("forbid")

        @validate("pods", timeout_seconds=10, failure_policy="Ignore", object_selector={{"lenient": "yes"}})
        {kind} def lenient(request):
            {action}

        @validate("pods", timeout_seconds=10)
        {kind} def strict(request):
            if request.name == "poison":
                {action}
    """.replace("         def", "        def")
    with serving(tmp_path, policies, "--worker-memory=128Mi") as server, ThreadPoolExecutor(2) as pool:
        waiting = pool.submit(said, server, "waiting")
        eventually((tmp_path / "entered").exists)
        poison = pool.submit(said, server, "poison")
        eventually(lambda: server.metric(f'webhookd_worker_replacements_total{{cause="{cause}",policy="strict"') == 1)
        (tmp_path / "release").touch()
        assert (said(server), said(server, forbid="no"), waiting.result()) == ("allowed", "neighbour: no", "allowed")
        assert poison.result() == f"strict: the policy {words}"
        assert (server.probe("/livez")[0], server.ready) == (200, True)
        if cause == "died":
            assert said(server, lenient="yes") == [f"lenient: the policy {words}"]
            assert said(server, lenient="yes", forbid="no") == "neighbour: no"
        eventually(lambda: len(server.workers) == 1)


def test_a_policy_that_swallows_everything_is_still_late_and_stuck_threads_are_cleared(tmp_path):
    policies = """
        @validate("pods")
        def retries(request):
            while request.name == "poison":
                try:
                    logging.debug("retrying")
                except BaseException:
                    return
    """
    with serving(tmp_path, policies, "--worker-threads=8") as server, ThreadPoolExecutor(4) as pool:
        (first,) = server.workers
        answers = pool.map(lambda _: said(server, "poison", "/validate?timeout=1s"), range(4))
        assert set(answers) == {"retries: the policy did not answer in time"}
        eventually(lambda: not first.is_running())
        assert server.metric('webhookd_worker_replacements_total{cause="stuck",policy="retries"') == 1
        assert said(server) == "allowed"


def test_a_slow_dependency_costs_only_the_writes_that_wait_for_it(tmp_path):
    policies = """
        @validate("pods", timeout_seconds=30)
        def slow(request):
            pathlib.Path(f"entered-{request.name}").touch()
            while not os.path.exists("release"):
                time.sleep(0.01)

        quick = validate("pods", name="quick")(lambda request: None)
    """
    with serving(tmp_path, policies, "--worker-threads=8") as server, ThreadPoolExecutor(20) as pool:
        slow = [pool.submit(said, server, f"p{number}", "/validate/slow") for number in range(20)]
        eventually(lambda: server.metric("webhookd_reviews_in_flight") == 20)
        assert server.answer("/validate/quick", review(pod()))["allowed"]
        status, _, headers = server.post("/validate/slow?timeout=1s", review(pod()))
        assert (status, headers["Retry-After"], len(list(tmp_path.glob("entered-*")))) == (429, "1", 7)
        (tmp_path / "release").touch()
        assert {answer.result() for answer in slow} == {"allowed"}


def test_a_new_worker_has_fresh_state_and_answers_nothing_until_it_is_ready(tmp_path):
    policies = """
        seen = []

        @readiness_check
        def warm():
            seen.append("check")
            return not os.path.exists("cold")

        @validate("pods")
        async def shares_state(request):
            seen.append("review")
            yield f"{seen[0]} {seen.count('review')}"

        baseline = library.pod_security(level="baseline")
    """
    with serving(tmp_path, policies) as server:
        assert [said(server), said(server)] == ["shares-state: check 1", "shares-state: check 2"]
        (tmp_path / "cold").touch()
        server.workers[0].kill()
        eventually(lambda: server.metric("webhookd_worker_replacements_total") and len(server.workers) == 1)
        assert server.post("/validate?timeout=2s", review(pod()))[0] == 429
        # A built-in that was made from Python runs in the server, and its refusal needs no worker.
        assert "hostPID" in server.answer("/validate?timeout=1s", review(pod(hostPID=True)))["status"]["message"]
        assert server.answer("/validate/pod-security", review(pod()))["allowed"]
        (tmp_path / "cold").unlink()
        assert said(server) == "shares-state: check 1"


def test_a_worker_that_loads_other_policies_gets_no_review_and_the_probes_say_so(tmp_path):
    impatient = "from webhookd.worker import supervisor as s; s.REPLACEMENT_SECONDS = s._GIVE_UP_SECONDS = 0.5"
    with serving(
        tmp_path, "a = validate('pods', name='a')(lambda _: 'no')", program=patched_program(impatient)
    ) as server:
        text = (tmp_path / "rules.py").read_text()
        (tmp_path / "rules.py").write_text(text.replace("'no'", "None"))
        server.workers[0].kill()
        eventually(lambda: "loaded other policies" in server.probe("/livez")[1])
        assert (server.ready, server.post("/validate?timeout=1s", review(pod()))[0]) == (False, 429)
        (tmp_path / "rules.py").write_text(text)
        assert said(server) == "a: no"


def test_a_frozen_worker_does_not_outlive_its_server(tmp_path):
    policy = "a = validate('pods', name='a')(lambda _: open('entered', 'w') and re.fullmatch('(a+)+', 'a' * 60 + '!'))"
    with serving(tmp_path, policy) as server, ThreadPoolExecutor(1) as pool:
        (worker,) = server.workers
        pool.submit(server.post, "/validate", review(pod()))
        eventually((tmp_path / "entered").exists)
        server.kill()
        eventually(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)


def test_a_suspended_replica_does_not_take_its_worker_for_frozen(tmp_path):
    with serving(tmp_path, "a = validate('pods', name='a')(lambda _: None)") as server:
        processes = [psutil.Process(server.process.pid), *server.workers]
        for process in processes:
            process.suspend()
        throughout(lambda: all(process.is_running() for process in processes), 1.5)
        for process in processes:
            process.resume()
        assert (said(server), server.workers) == ("allowed", processes[1:])


def test_users_code_never_runs_in_the_server_and_mutators_keep_their_order(tmp_path):
    policies = """
        pathlib.Path(f"imported-{os.getpid()}").touch()

        def counting(name):
            return mutate("pods", name=name, reinvoke=True)(
                lambda request: request.object["metadata"]["labels"].update({name: str(len(request.labels))})
            )

        chain = [
            counting(name) if name in "bd" else library.default_labels(labels={name: "x"}, name=name)
            for name in "abcde"
        ]

        async def exits():
            sys.exit("no config")

        @validate("pods", mode="warn")
        async def waits_for_an_exit(request):
            await asyncio.create_task(exits())
    """
    with serving(tmp_path, policies) as server:
        patch = patch_in(server.answer("/mutate", review(pod())))
        assert [change["value"] for change in patch] == ["x", "1", "x", "3", "x"]
        assert "the policy raised SystemExit" in said(server)[0]
        assert sorted(path.name for path in tmp_path.glob("imported-*")) == sorted(
            f"imported-{worker.pid}" for worker in server.workers
        )


@pytest.mark.parametrize(("pattern", "count"), [("([a-z0-9]+-?)+", 0), ("(?!web)[a-z]+", 1)])
def test_yaml_needs_a_worker_only_for_a_pattern_that_re2_lacks(tmp_path, pattern, count):
    policy = {"use": "required-labels", "with": {"patterns": {"app": pattern}}}
    (tmp_path / "rules.yaml").write_text(json.dumps({"policies": [policy]}))
    with Server(tmp_path, "rules.yaml") as server:
        assert said(server, app="shop") == "allowed"
        assert "use a value that matches" in said(server, app="a" * 60 + ".")
        assert len(server.workers) == count


def test_a_file_that_ends_the_process_while_loading_is_one_clear_message(tmp_path):
    (tmp_path / "rules.py").write_text("import os\nos._exit(3)")
    done = webhookd("serve", "--port=0", "--probe-port=0", tmp_path / "rules.py")
    assert (done.returncode, done.stderr) == (
        2,
        "error: a policy file ended the process while it was loading (exit code 3)\n",
    )


@pytest.mark.parametrize("fault", ["blocks the loop", "segfaults", *scaled([], ["holds the GIL", "exits"])])
def test_a_policy_that_waits_before_it_breaks_is_told_from_those_that_started_later(tmp_path, fault):
    kind, action, words, _ = FAULTS[fault]
    policies = f"""
        import itertools
        arrived = itertools.count(1)
        are_waiting = False

        @validate("pods", timeout_seconds=15)
        {kind} def bad(request):
            pathlib.Path("entered").touch()
            for _ in range(1000 if not os.path.exists("once") else 30):
                {"await asyncio" if kind else "time"}.sleep(0.01)
                if are_waiting:
                    break
            pathlib.Path("once").touch()
            {action}

        @validate("pods", timeout_seconds=15, failure_policy="Ignore")
        def good(request):
            global are_waiting
            are_waiting = are_waiting or next(arrived) == 4
            time.sleep(1)
            return "forbidden"
    """.replace("         def", "        def")
    with serving(tmp_path, policies) as server, ThreadPoolExecutor(5) as pool:
        poison = pool.submit(said, server, path="/validate/bad")
        eventually((tmp_path / "entered").exists)
        others = [pool.submit(said, server, path="/validate/good") for _ in range(4)]
        assert [other.result() for other in others] == ["good: forbidden"] * 4
        assert poison.result() == f"bad: the policy {words}"
        if fault != "segfaults":  # a thread that ends the process leaves no trace
            assert [policy for _, policy, _ in server.status["worker"]["counts"]] == ["bad"]


def test_short_blocks_of_the_loop_are_named_and_not_blamed_on_another_policy(tmp_path):
    policies = """
        @validate("pods")
        async def blocker(request):
            while not os.path.exists("release"):
                time.sleep(0.3)
                await asyncio.sleep(0)

        @validate("pods", timeout_seconds=2)
        async def patient(request):
            for _ in range(20):
                await asyncio.sleep(0.001)
    """
    with serving(tmp_path, policies) as server, ThreadPoolExecutor(1) as pool:
        blocking = pool.submit(said, server, path="/validate/blocker")
        eventually(lambda: "blocker blocked the event loop for" in server.log)
        assert server.post("/validate/patient", review(pod()))[0] == 429
        (tmp_path / "release").touch()
        blocking.result()


def test_a_check_may_block_for_its_timeout_and_a_name_may_be_a_subclass(tmp_path):
    policies = """
        class Name(str): ...

        @readiness_check(timeout_seconds=10)
        async def slow():
            time.sleep(1.5)

        @validate("pods", name=Name("named"), object_selector={Name("app"): Name("web")})
        def policy(request):
            return "no"
    """
    with serving(tmp_path, policies) as server:
        assert (said(server, app="web"), server.status["worker"]["counts"]) == ("named: no", [])


def test_a_worker_that_hangs_or_leaks_before_it_is_ready_is_replaced_and_leaves_nothing_open(tmp_path):
    policies = """
        held = []
        if os.path.exists("hang"):
            os.unlink("hang")
            time.sleep(600)

        @readiness_check
        def leaky():
            if os.path.exists("leak"):
                held.append(b"x" * 2**25)
            return not held

        @validate("pods")
        def policy(request): ...
    """
    (tmp_path / "rules.py").write_text(PRELUDE + textwrap.dedent(policies))
    program = patched_program("from webhookd.worker import supervisor; supervisor._EXTRA_LOAD_SECONDS = 0")
    with Server(tmp_path, "rules.py", "--worker-memory=64Mi", program=program) as server:
        for trouble, logged in [("hang", "did not load the policy files in"), ("leak", "took its worker past")]:
            (tmp_path / trouble).touch()
            server.workers[0].kill()
            eventually(lambda logged=logged: logged in server.log, 30)
            (tmp_path / trouble).unlink(missing_ok=True)
            assert said(server) == "allowed"

        def shared_with_workers():
            maps = psutil.Process(server.process.pid).memory_maps(grouped=False)
            return [mapped.path for mapped in maps if mapped.perms == "rw-s" and mapped.size > PROGRESS_BYTES]

        eventually(lambda: len(shared_with_workers()) == 1)


@pytest.mark.parametrize("kind", ["", "async"])
def test_a_forked_child_answers_nothing(tmp_path, kind):
    policies = f"""
        @validate("pods")
        {kind} def forks(request):
            if request.name == "fork":
                if not (child := os.fork()):
                    return sys.exit(7) if request.labels else None
                return f"the child ended with {{os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])}}"

        @validate("pods")
        {kind} def later(request):
            with open("calls", "a") as calls:
                calls.write("x")
    """.replace("         def", "        def")
    with serving(tmp_path, policies) as server:
        answers = [said(server, "fork"), said(server, "fork", exits="yes"), said(server)]
        assert answers == ["forks: the child ended with 0", "forks: the child ended with 7", "allowed"]
        assert ((tmp_path / "calls").read_text(), server.status["worker"]["counts"]) == ("xxx", [])


@pytest.mark.parametrize("damage", ["channel._transport.pause_reading()", "channel.send = lambda _: None"])
def test_a_worker_that_beats_but_does_no_work_is_replaced(tmp_path, damage):
    policies = f"""
        import gc
        from webhookd.worker.messages import Channel

        @validate("pods", timeout_seconds=2)
        async def damages(request):
            if request.name == "poison" and not os.path.exists("done"):
                pathlib.Path("done").touch()
                gc.unfreeze()
                (channel,) = (found for found in gc.get_objects() if type(found) is Channel)
                {damage}
            return "no"
    """
    with serving(tmp_path, policies) as server:
        assert said(server, "poison") == "damages: no"
        assert said(server) == "damages: no"
        assert server.metric('webhookd_worker_replacements_total{cause="stuck"') == 1


@pytest.mark.parametrize("mode", ["audit", "warn"])
def test_a_policy_on_trial_fails_no_write_however_long_its_worker_takes_to_come_back(tmp_path, mode):
    policies = f"""
        while os.path.exists("slow"):
            time.sleep(0.05)

        @mutate("pods", mode="{mode}")
        def crashes_first(request):
            signal.raise_signal(signal.SIGSEGV)

        @validate("pods", mode="{mode}")
        def crashes(request):
            signal.raise_signal(signal.SIGSEGV)

        @validate("pods", workloads="enforce")
        def enforced(request):
            return request.labels.get("forbid")
    """
    with serving(tmp_path, policies) as server:
        (tmp_path / "slow").touch()
        for sent in (review(pod()), review(pod()), review(deployment(pod()), resource="deployments")):
            assert server.answer("/validate?timeout=2s", sent)["allowed"]
        assert server.answer("/mutate?timeout=1s", review(pod()))["allowed"]
        assert not server.answer("/validate?timeout=2s", review(pod(labels={"forbid": "no"})))["allowed"]
        assert (server.ready, server.status["worker"]["counts"]) == (True, [["died", "crashes", 1]])
        (tmp_path / "slow").unlink()


def test_files_that_load_only_once_keep_their_policies_in_one_worker(tmp_path):
    policies = """
        os.mkdir("only-once")
        both = [validate("pods", name=mode, mode=mode)(lambda r: r.labels.get("say")) for mode in ("enforce", "warn")]
    """
    with serving(tmp_path, policies) as server:
        assert said(server, path="/validate/warn", say="no") == ["warn: no"]


def test_a_check_that_the_probe_excludes_keeps_no_review_waiting(tmp_path):
    policies = """
        down = readiness_check(name="down")(lambda: False)
        policy = validate("pods", name="policy")(lambda request: "no")
    """
    server = serving(tmp_path, policies)
    try:
        for _ in ("the first worker", "its replacement"):
            eventually(lambda: server.probe("/readyz?exclude=down")[0] == 200)
            assert (said(server), server.ready) == ("policy: no", False)
            (worker := server.workers[0]).kill()
            eventually(lambda worker=worker: not worker.is_running())
    finally:
        server.kill()


def test_a_replica_whose_engine_is_broken_is_not_ready(tmp_path):
    broken = "from webhookd.engine.evaluation import Evaluation; del Evaluation.judge"
    server = serving(tmp_path, "a = library.pinned_images()", program=patched_program(broken))
    try:
        eventually(lambda: "a review through the TLS listener failed" in server.probe("/readyz")[1])
    finally:
        server.kill()
