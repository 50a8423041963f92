import itertools
import re
import warnings
from decimal import Decimal

import pytest

from tests.support.api import pod
from tests.support.built_in_cases import ingress
from tests.support.odd_pods import AGENT
from webhookd import library
from webhookd.errors import LoadError
from webhookd.library import parse_image, parse_quantity
from webhookd.testing import admit

DIGEST = "sha256:" + "0" * 64


@pytest.mark.parametrize(
    ("reference", "parts"),
    [
        ("nginx", ("docker.io", "library/nginx", None, None)),
        ("nginx:5000", ("docker.io", "library/nginx", "5000", None)),
        ("team/app", ("docker.io", "team/app", None, None)),
        ("index.docker.io/nginx", ("docker.io", "library/nginx", None, None)),
        ("localhost/app", ("localhost", "app", None, None)),
        ("localhost:5000/app", ("localhost:5000", "app", None, None)),
        (f"app:1@{DIGEST}", ("docker.io", "library/app", "1", DIGEST)),
        ("[::1]:5000/a__b/c--d", ("[::1]:5000", "a__b/c--d", None, None)),
        ("Corp.Example/app:V1", ("corp.example", "app", "V1", None)),
    ],
)
def test_images_are_read(reference, parts):
    assert parse_image(reference) == parts


@pytest.mark.parametrize(
    "reference", ["", "App", "a b", "a:", "a@", "a@sha256:12", "a//b", "https://a.b/c", "a\n", "a:é", "a" * 256]
)
def test_what_no_runtime_could_pull_is_refused(reference):
    with pytest.raises(ValueError, match="malformed"):
        parse_image(reference)


@pytest.mark.parametrize(
    ("image", "allowed"),
    [
        ("corp.example/app", True),
        ("corp.example.other.test/app", False),
        ("corp.example:5000/app", False),
        ("other.test/corp.example/app", False),
        ("corp.example", False),
        ("ghcr.io/team/app", True),
        ("ghcr.io/team-evil/app", False),
        ("not an image", False),
    ],
)
def test_registries_are_compared_by_whole_components(image, allowed):
    policy = library.allowed_registries(registries=["corp.example", "ghcr.io/team/"])
    for place in (
        {"initContainers": [{"name": "i", "image": image}]},
        {"volumes": [{"name": "v", "image": {"reference": image}}]},
    ):
        assert admit(policy, pod(image="corp.example/a", **place)).allowed == allowed


@pytest.mark.parametrize(
    ("image", "tag", "digest"),
    [("a", 0, 0), ("a:latest", 0, 0), ("b:5000/a", 0, 0), ("a:1", 1, 0), (f"a:latest@{DIGEST}", 1, 1)],
)
def test_pinned_images(image, tag, digest):
    assert [admit(library.pinned_images(require=each), pod(image=image)).allowed for each in ("tag", "digest")] == [
        tag,
        digest,
    ]


@pytest.mark.parametrize(
    ("text", "value"),
    [("1.5Gi", 1610612736), ("500m", "0.5"), ("1e3", 1000), ("1E", 10**18), (".5", "0.5"), (2, 2), ("0.1n", "1e-9")],
)
def test_quantities(text, value):
    assert parse_quantity(text) == Decimal(value)


@pytest.mark.parametrize("text", ["1K", "1GB", "", "Gi", "1 Gi", True, None, "1e9999999"])
def test_not_quantities(text):
    with pytest.raises(ValueError, match="not a quantity"):
        parse_quantity(text)


def sized(resources):
    return pod(containers=[{"name": "web", "image": "a", "resources": resources}])


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ({}, ("128Mi", "512Mi")),
        ({"limits": {"memory": "64Mi"}}, ("64Mi", "64Mi")),
        ({"requests": {"memory": "1Gi"}}, ("1Gi", "1Gi")),
    ],
)
def test_default_resources_never_puts_a_request_above_its_limit(own, expected):
    policy = library.default_resources(requests={"memory": "128Mi"}, limits={"memory": "512Mi"})
    resources = admit(policy, sized(own)).object["spec"]["containers"][0]["resources"]
    assert (resources["requests"]["memory"], resources["limits"]["memory"]) == expected


@pytest.mark.parametrize(("limit", "allowed"), [("1024Mi", True), (1073741825, False), ("0", False)])
def test_required_resources_compares_exactly(limit, allowed):
    policy = library.required_resources(limits=["memory"], max={"memory": "1Gi"})
    assert admit(policy, sized({"limits": {"memory": limit}})).allowed == allowed


@pytest.mark.parametrize("reinvoke", [True, False])
def test_an_injected_container_gets_every_change_in_any_order_and_the_first_default_wins(reinvoke):
    policies = [
        library.default_resources(name="first", limits={"memory": "1Gi"}, reinvoke=reinvoke),
        library.default_resources(name="second", limits={"memory": "2Gi"}, reinvoke=reinvoke),
        library.rewrite_registry(from_="docker.io", to="mirror.test", reinvoke=reinvoke, timeout_seconds=3),
        library.inject_container(containers=[{"name": "logs", "image": "registry-1.docker.io/a/b:1"}]),
    ]
    for order in itertools.permutations(policies):
        own, added = admit(order, pod()).object["spec"]["containers"]
        winner = "1Gi" if order.index(policies[0]) < order.index(policies[1]) else "2Gi"
        assert [container["resources"]["limits"]["memory"] for container in (own, added)] == [winner] * 2
        assert added["image"] == "mirror.test/a/b:1"


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"securityContext": {"runAsNonRoot": True, "runAsUser": 0}}, "must not run as root"),
        ({"restartPolicy": "Never"}, "could never finish"),
        ({"nodeSelector": {"kubernetes.io/os": "windows"}}, "not a Linux Pod"),
        ({"volumes": [{"name": "v", "secret": {"secretName": "password"}}]}, "the Pod's own volume v"),
        ({"containers": [{"name": "agent", "image": "other:1"}], "volumes": [{"name": "v"}]}, "another container"),
    ],
)
def test_a_sidecar_that_would_be_wrong_is_left_out_with_a_warning(spec, words):
    policy = library.inject_container(containers=[AGENT], volumes=[{"name": "v", "emptyDir": {}}])
    result = admit(policy, pod(**spec))
    assert (result.patch, words in result.warnings[0]) == ([], True)


@pytest.mark.parametrize(("limit", "allowed"), [("1Gi", True), ("5Gi", False)])
def test_required_resources_counts_what_the_pod_sets_for_all(limit, allowed):
    policy = library.required_resources(requests=["memory"], limits=["memory"], max={"memory": "4Gi"})
    assert admit(policy, pod(resources={"limits": {"memory": limit}})).allowed == allowed


def test_rewriting_leaves_a_running_image_alone():
    policy = library.rewrite_registry(from_="docker.io", to="mirror.test/hub")
    assert admit(policy, pod(labels={"a": "b"}, image="nginx"), old=pod(image="nginx")).patch == []
    assert (
        admit(policy, pod(image="nginx:2"), old=pod(image="nginx")).patch[0]["value"]
        == "mirror.test/hub/library/nginx:2"
    )


def test_without_named_keepers_the_label_can_be_removed_first():
    policy, protected = library.protect_deletion(), pod(labels={"webhookd/protected": "true"})
    assert not admit(policy, protected, operation="DELETE").allowed
    assert admit(policy, pod(), old=protected).allowed


@pytest.mark.parametrize(("version", "allowed"), [("v1.34", False), ("v1.35", True)])
def test_user_namespaces_relax_pod_security_from_1_35(version, allowed):
    container = {"name": "a", "image": "a", "securityContext": {"procMount": "Unmasked"}}
    assert (
        admit(
            library.pod_security(level="baseline", version=version), pod(hostUsers=False, containers=[container])
        ).allowed
        == allowed
    )


def test_a_whole_repository_is_rewritten_to_an_image():
    policy = library.rewrite_registry(from_="ghcr.io/acme/app", to="mirror.test", operations=["create"])
    assert admit(policy, pod(image="ghcr.io/acme/app:1")).patch[0]["value"] == "mirror.test/app:1"


def test_a_built_in_never_keeps_a_bad_object_from_being_deleted():
    assert admit(library.pinned_images(operations=["*"]), pod(image="nginx"), operation="DELETE").allowed
    with pytest.raises(ValueError, match="remove DELETE"):
        library.pinned_images(operations=["DELETE"])


@pytest.mark.parametrize("pattern", ["a{,2}", "[[:alpha:]]", r"a\Z", "(?i)A+", r"(a)\1", r"\w\d?", "a|aa", "a*+", "a$"])
def test_a_pattern_means_what_it_means_to_python(pattern):
    policy = library.required_labels(patterns={"a": pattern})
    for value in ("a", "aa", "aaa", "a1", "a]", "a{,2}"):
        with warnings.catch_warnings(action="ignore"):
            assert admit(policy, pod(labels={"a": value})).allowed == bool(re.fullmatch(pattern, value)), value


@pytest.mark.parametrize("spec", [{"priorityClassName": "a"}, {"tolerations": [{}]}, {"volumes": [{"name": "a"}]}])
def test_a_default_that_could_not_work_is_refused(spec):
    with pytest.raises(ValueError, match="cannot be a default"):
        library.default_fields(fields={"spec": spec})


def test_an_old_ingress_with_no_tls_gets_no_further_host():
    old = ingress("a", "a.test")
    assert [
        admit(library.https_ingress(), new, old=old).allowed for new in (old, ingress("a", "a.test", "b.test"))
    ] == [True, False]


def test_pod_security_can_keep_only_some_controls_and_any_one_probe_can_do():
    only = library.pod_security(level="restricted", only=["host-namespaces"])
    assert [admit(only, pod(**spec)).allowed for spec in ({}, {"hostPID": True})] == [True, False]
    with pytest.raises(LoadError, match="baseline has no control 'run-as-user'"):
        library.pod_security(level="baseline", only=["run-as-user"])
    any_probe = library.required_probes(probes=["liveness", "readiness"], require="any")
    probed = pod(containers=[{"name": "a", "image": "a:1", "livenessProbe": {"tcpSocket": {"port": 1}}}])
    assert [admit(any_probe, one).allowed for one in (probed, pod())] == [True, False]
