"""What `admit` and `check` make of the other objects that they are given, and what they refuse to guess."""

import json

import pytest

from tests.support.api import pod, simple
from tests.support.process import webhookd
from webhookd import library, mutate, validate
from webhookd.kinds import Pod
from webhookd.testing import admit


def test_deleting_a_namespace_is_refused_if_a_given_object_in_it_is_protected():
    policy, kept = library.protect_deletion(label="keep"), simple("ConfigMap", labels={"keep": "true"})
    kept["metadata"]["namespace"] = "shop"
    verdicts = [admit(policy, simple("Namespace", name), operation="DELETE", cached=[kept]) for name in ("shop", "lab")]
    assert [result.allowed for result in verdicts] == [False, True]
    assert "sample" in verdicts[0].violations[0].message


def test_a_secret_is_seen_as_the_api_server_would_send_it():
    secret = simple("Secret", data={"a": "YQ=="}, stringData={"b": "b"})
    seen = admit(validate("secrets", name="quiet")(lambda request: None), secret).object
    assert (seen["type"], seen["data"], "stringData" in seen) == ("Opaque", {"a": "YQ==", "b": "Yg=="}, False)


@pytest.mark.parametrize(
    ("resource", "kind", "words"),
    [("widgets.v2.a.test", "Widget", "would convert it to v2 first"), ("cacti.a.test", "Cactus", "give its CRD too")],
)
def test_a_custom_resource_that_may_escape_a_policy_is_no_pass(tmp_path, resource, kind, words):
    obj = {"apiVersion": "a.test/v1", "kind": kind, "metadata": {"name": "a", "namespace": "shop"}}
    (path := tmp_path / "a.yaml").write_text(f"policies: [{{use: no-default-namespace, resources: [{resource}]}}]")
    done = webhookd("check", "-p", path, "-", text=json.dumps(obj))
    assert (done.returncode, words in done.stdout) == (2, True)


def test_what_a_mutator_breaks_is_refused():
    @mutate("pods")
    def count(request):
        request.object["metadata"]["labels"] = {"count": 1}

    assert "must be text" in repr(result := admit(count, pod()))
    assert not result.allowed


def test_an_exception_for_an_image_covers_a_volume_and_an_annotation_of_its_container(tmp_path):
    (path := tmp_path / "policies.yaml").write_text("""
        policies: [{use: pinned-images}, {use: pod-security, with: {level: baseline}}]
        exceptions: [{policy: [pinned-images, pod-security], images: [vendor.test/*], reason: theirs}]
    """)
    for host, allowed in {"vendor.test": True, "other.test": False}.items():
        confined = pod(image=f"{host}/a:1")
        confined["metadata"]["annotations"] = {"container.apparmor.security.beta.kubernetes.io/web": "unconfined"}
        assert admit(path, confined).allowed is allowed
        assert admit(path, pod(volumes=[{"name": "v", "image": {"reference": f"{host}/a"}}])).allowed is allowed


@pytest.mark.parametrize(
    ("sidecar", "spec", "words"),
    [
        ({"volumeMounts": [{"name": "v", "mountPath": "/v"}]}, {}, "has no volume v"),
        ({"ports": [{"containerPort": 80, "hostPort": 81}]}, {"hostNetwork": True}, "must equal its containerPort"),
        ({"resources": {"claims": [{"name": "gpu"}]}}, {}, "no resource claim gpu"),
        ({"securityContext": {"runAsUser": 1}}, {"os": {"name": "windows"}}, "has settings for Linux"),
        ({"resources": {"limits": {"cpu": "2"}}}, {"resources": {"limits": {"cpu": "1"}}}, "spec.resources"),
    ],
)
def test_a_sidecar_that_would_make_the_pod_invalid_is_left_out(sidecar, spec, words):
    result = admit(
        library.inject_container(containers=[{"name": "a", "image": "a:1", **sidecar}], os="any"), pod(**spec)
    )
    assert (result.patch, words in repr(result)) == ([], True)


def test_a_view_edits_like_the_dict_or_list_that_it_shows():
    view = Pod(obj := pod(labels={"a": "1", "b": "2"}, containers=[{"name": name, "tty": True} for name in "xyz"]))
    del view.metadata.labels["a"], view.spec.containers[0], view.spec.containers[0].tty
    view.spec.containers[1] = {"name": "last"}
    assert (list(view.metadata.labels), "labels" in view.metadata, "spec" in dir(view)) == (["b"], True, True)
    assert view.spec.containers[:] == obj["spec"]["containers"] == [{"name": "y"}, {"name": "last"}]
    with pytest.raises(TypeError, match="an item with a name"):
        view.spec.containers.upsert({})
