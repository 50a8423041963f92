"""Ten times the input may cost fifteen times the work, counted in lines run, for each function by itself."""

import json
import math
import sys
import threading
from collections import Counter

import pytest

from tests.support.api import pod
from tests.support.gate_cases import policies_by_built_in
from tests.support.reviews import ask, deployment, engine_of, review
from tests.support.scale import scaled
from tests.support.tools import ROOT
from webhookd import field_paths, library
from webhookd.engine import cel_running, engine
from webhookd.installation.names import Installation
from webhookd.kube.objects import APPARMOR_ANNOTATION
from webhookd.loading.file_format import BUILT_IN_POLICIES
from webhookd.policy.registries import StandInVerifier
from webhookd.registration import budget, fitting
from webhookd.registration.fitting import with_gates
from webhookd.registration.registering import Placement, register
from webhookd.testing import admit

PACKAGE = str(ROOT / "webhookd")
# Work that begins only past some size has nothing to be compared with, so each function gets this much for free.
FREE_LINES = 300


@pytest.fixture(autouse=True)
def on_one_thread_and_with_no_memory(monkeypatch):
    monkeypatch.setattr(field_paths, "steps_of", field_paths.steps_of.__wrapped__)
    monkeypatch.setattr(engine, "LONG_WORK", math.inf)
    monkeypatch.setattr(cel_running, "_INLINE_UNITS", math.inf)
    monkeypatch.setattr(cel_running, "_INLINE_SECONDS", math.inf)


def lines_run(work, *arguments):
    counts = Counter()

    def count(frame, *_):
        counts[frame.f_code] += 1
        return count

    def enter(frame, *_):
        return count if frame.f_code.co_filename.startswith(PACKAGE) else None

    threading.settrace(enter)
    sys.settrace(enter)
    try:
        work(*arguments)
    finally:
        sys.settrace(None)
        threading.settrace(None)
    return counts


def assert_linear(work, size):
    work(1)  # imports, and what is compiled only once
    small, large = lines_run(work, size), lines_run(work, 10 * size)
    assert large.total() > small.total()
    steep = {
        f"{code.co_filename}:{code.co_firstlineno}": (small[code], count)
        for code, count in large.items()
        if count > 15 * max(small[code], FREE_LINES)
    }
    assert not steep, str(steep)


def container(number):
    return {"name": f"c{number}", "image": f"corp.test/team-b/a{number % 20}", "securityContext": {"privileged": True}}


def amounts(count):
    return {f"example.com/r{number}": "1" for number in range(count)} | {"memory": "1Gi"}


ON_WINDOWS = {"key": "kubernetes.io/os", "operator": "In", "values": ["windows"]}
REQUIRED = "spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution"
# For each list and map of a Pod, its item with a given number. A map's is a key and a value.
ITEMS = {
    "metadata/labels": lambda n: (f"k{n}", "v"),
    "metadata/annotations": lambda n: (f"{APPARMOR_ANNOTATION}c{n}", "unconfined"),
    "metadata/finalizers": lambda n: f"example.com/f{n}",
    "metadata/ownerReferences": lambda n: {"apiVersion": "v1", "kind": "A", "name": f"o{n}", "uid": f"{n}"},
    "spec/containers": container,
    "spec/initContainers": lambda n: container(n) | {"name": f"i{n}", "restartPolicy": "Always"},
    "spec/ephemeralContainers": lambda n: container(n) | {"name": f"e{n}"},
    "spec/volumes": lambda n: (
        {"name": f"v{n}"} | [{"hostPath": {"path": "/run"}}, {"image": {"reference": "a"}}][n % 2]
    ),
    "spec/tolerations": lambda n: {"key": f"k{n}", "operator": "Exists"},
    "spec/nodeSelector": lambda n: (f"k{n}", "v"),
    "spec/imagePullSecrets": lambda n: {"name": f"s{n}"},
    "spec/resourceClaims": lambda n: {"name": f"r{n}"},
    "spec/resources/limits": lambda n: (f"example.com/r{n}", "1"),
    "spec/securityContext/sysctls": lambda n: {"name": f"a.b{n}", "value": "1"},
    f"{REQUIRED}/nodeSelectorTerms": lambda n: {"matchExpressions": [ON_WINDOWS | {"key": f"k{n}"}]},
    "container/ports": lambda n: {"containerPort": n + 1, "hostPort": n + 1},
    "container/env": lambda n: {"name": f"E{n}", "value": "v"},
    "container/args": lambda n: f"a{n}",
    "container/volumeMounts": lambda n: {"name": f"v{n}", "mountPath": f"/m{n}"},
    "container/resources/limits": lambda n: (f"example.com/r{n}", "1"),
    "container/resources/requests": lambda n: (f"example.com/r{n}", "1"),
    "container/securityContext/capabilities/add": lambda n: f"CAP_{n}",
    "container/securityContext/capabilities/drop": lambda n: f"CAP_{n}",
    "workload/volumeClaimTemplates": lambda n: {"metadata": {"name": f"w{n}"}},
}


def enlarged(paths, count):
    made, of_workload = pod(containers=[container(0)]), {}
    for path in paths:
        first, *steps, last = path.split("/")
        holder = {"container": made["spec"]["containers"][0], "workload": of_workload}.get(first, made.get(first))
        for step in steps:
            holder = holder.setdefault(step, {})
        items = list(map(ITEMS[path], range(count)))
        holder[last] = dict(items) if isinstance(items[0], tuple) else items
    workload = deployment(made, kind="StatefulSet")
    workload["spec"] |= of_workload
    return made, workload


@pytest.fixture(scope="module")
def every_built_in(tmp_path_factory):
    policies = [found[-1] for found in policies_by_built_in().values()] + [library.unique_ingress_hosts()]
    assert {policy.body.built_in.function.replace("_", "-") for policy in policies} == {*BUILT_IN_POLICIES}
    policies += [
        library.pod_security(name="enforced", level="restricted", workloads="enforce"),
        library.default_fields(name="each", containers={"securityContext": {"runAsNonRoot": True}}),
        library.verify_images(
            name="signed", images=["corp.test"], keys=policies_by_built_in()["verify-images"][0].needs.registries.keys
        ),
    ]
    exception = {
        "policy": ["enforced", "signed", "cel"],
        "containers": ["c1*"],
        "images": ["corp.test/*"],
        "reason": "r",
    }
    (path := tmp_path_factory.mktemp("growth") / "exceptions.yaml").write_text(json.dumps({"exceptions": [exception]}))
    return [*policies, path]


@pytest.mark.parametrize(
    "paths", [*([path] for path in ITEMS), list(ITEMS)], ids=lambda paths: paths[0] if len(paths) == 1 else "all"
)
def test_the_work_on_a_pod_and_a_workload_is_linear(every_built_in, paths):
    judging = engine_of(*every_built_in)
    judging.images = StandInVerifier([])

    def work(count):
        made, workload = enlarged(paths, count)
        changed, other_workload = enlarged(paths, count + 1)
        writes = [review(made), review(changed, made), review(made, changed)]
        writes += [review(other_workload, workload, "statefulsets", kind={"group": "apps", "kind": "StatefulSet"})]
        for sent in writes:
            for path in ("/mutate", "/validate"):
                assert "the policy raised" not in str(ask(judging, sent, path))
        admit(every_built_in, workload, signed=[])

    assert_linear(work, scaled(8, 40))


def test_a_scan_inside_one_line_is_linear_too():
    """A count of lines cannot see these. If one were quadratic, this would take hours."""
    held = pod()
    held["metadata"]["finalizers"] = [f"example.com/f{number}" for number in range(300_000)]
    released = held | {"metadata": held["metadata"] | {"finalizers": held["metadata"]["finalizers"][:0:-1]}}
    assert ask(engine_of(library.read_only_root(allow_existing=False)), review(released, held))["allowed"]


def used(use, number, **given):
    return {"name": f"p{number}", "use": use, **given}


def mixed(number):
    kinds = [
        ("pinned-images", {}),
        ("allowed-registries", {"registries": [f"r{number}.test"]}),
        ("default-resources", {"requests": {("cpu", "memory")[number % 8 // 4]: f"{number}"}}),
        ("required-labels", {"keys": [f"k{number}"]}),
    ]
    return used(kinds[number % 4][0], number, **{"with": kinds[number % 4][1]})


def one(use, **given):
    return {"policies": [used(use, 0, **given)]}


def with_exceptions(*exceptions):
    return one("read-only-root") | {"exceptions": [{"policy": "p0", "reason": "r"} | each for each in exceptions]}


def names(numbers, form="n{}"):
    return list(map(form.format, numbers))


def rules(numbers):
    return [{"expression": f"!has(object.spec.f{number})"} for number in numbers]


FILES = {
    "policies in one entry": lambda ns: {"policies": list(map(mixed, ns))},
    "policies by namespace": lambda ns: {"policies": [mixed(n) | {"namespaces": [f"n{n}"]} for n in ns]},
    "policies by selector": lambda ns: {
        "policies": [mixed(n % 8) | {"name": f"p{n}", "namespaceSelector": {"a": f"v{n}"}} for n in ns]
    },
    "policies by resource": lambda ns: {
        "policies": [used("required-labels", n, resources=[f"w{n}.a.test"], **{"with": {"keys": ["a"]}}) for n in ns]
    },
    "policies with exceptions": lambda ns: {
        "policies": list(map(mixed, ns)),
        "exceptions": [{"policy": f"p{n}", "reason": "r", "names": ["a-*"]} for n in ns],
    },
    "exceptions": lambda ns: with_exceptions(*({"labels": {f"k{n}": "v"}, "images": [f"a{n}"]} for n in ns)),
    **{
        f"an exception's {key}": lambda ns, key=key: with_exceptions({key: names(ns)})
        for key in ("namespaces", "names", "users", "groups", "containers", "images")
    },
    "an exception's labels": lambda ns: with_exceptions({"labels": dict.fromkeys(names(ns), "v")}),
    "an exception's workloads": lambda ns: with_exceptions({"namespaces": ["shop"], "workloads": names(ns, "Job/n{}")}),
    "workloadKinds": lambda ns: (
        one("read-only-root")
        | {"workloadKinds": [{"resource": f"w{n}.a.test", "template": "spec.template"} for n in ns]}
    ),
    "namespaces": lambda ns: one("read-only-root", namespaces=names(ns), excludeNamespaces=names(ns, "m{}")),
    "objectSelector": lambda ns: one("read-only-root", objectSelector=dict.fromkeys(names(ns), "v")),
    "resources": lambda ns: one("required-labels", resources=names(ns, "w{}.a.test"), **{"with": {"keys": ["a"]}}),
    **{
        f"{use}: {key}": lambda ns, use=use, key=key, make=make: one(use, **{"with": {key: make(ns)}})
        for use, key, make in [
            ("required-labels", "keys", names),
            ("required-annotations", "patterns", lambda ns: dict.fromkeys(names(ns), "a+")),
            ("allowed-registries", "registries", lambda ns: names(ns, "r{}.test")),
            ("required-resources", "limits", lambda ns: names(ns, "example.com/r{}")),
            ("default-resources", "limits", lambda ns: amounts(len(ns))),
            ("default-labels", "labels", lambda ns: dict.fromkeys(names(ns), "v")),
            ("drop-capabilities", "allow", names),
            ("no-runtime-sockets", "paths", lambda ns: names(ns, "/s{}")),
            ("inject-container", "containers", lambda ns: list(map(container, ns))),
            ("protect-deletion", "users", names),
            ("no-cluster-admin", "roles", names),
            ("service-types", "externalIps", lambda ns: names(ns, "10.0.0.{}")),
        ]
    },
    "cel: validations": lambda ns: one("cel", resources=["pods"], **{"with": {"validations": rules(ns)}}),
    "cel: variables": lambda ns: one(
        "cel",
        resources=["pods"],
        **{"with": {"validations": rules(ns), "variables": [rules([n])[0] | {"name": f"v{n}"} for n in ns]}},
    ),
}


@pytest.mark.parametrize("part", FILES)
def test_the_work_on_a_policy_file_is_linear(tmp_path, monkeypatch, part):
    # Narrowing and dropping gates each take another pass. With less room, the small file needs those passes too.
    if part.startswith("policies"):
        monkeypatch.setattr(budget, "COST_BUDGET", budget.COST_BUDGET // 4)
        monkeypatch.setattr(fitting, "_MAX_GATE_BYTES", 2 * 1024)

    def work(count):
        # Other numbers each time, so that nothing is remembered from the smaller file.
        (path := tmp_path / f"p{count}.yaml").write_text(json.dumps(FILES[part](range(count, 2 * count))))
        judging = engine_of(path)
        webhooks, plan = register(judging.policy_set.entries, Placement(Installation()))
        assert with_gates(webhooks, plan) and plan.needs()
        for sent in (review(pod()), review(deployment(pod()), resource="deployments")):
            assert all("allowed" in ask(judging, sent, path) for path in ("/mutate", "/validate"))

    assert_linear(work, scaled(12, 25))
