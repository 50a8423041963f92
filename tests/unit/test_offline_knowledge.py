"""What `admit` and `check` make of the other objects that they are given, and what they refuse to guess."""

import json

import pytest

from tests.support.api import crd, pod, simple
from tests.support.process import forked_webhookd, webhookd
from tests.support.reviews import deployment
from webhookd import library, mutate, validate
from webhookd.errors import LoadError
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


def native(expression, resource, group="", **match):
    rule = {"apiGroups": [group], "apiVersions": ["*"], "operations": ["CREATE"], "resources": [resource]}
    spec = {"matchConstraints": {"resourceRules": [rule], **match}, "validations": [{"expression": expression}]}
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingAdmissionPolicy",
        "metadata": {"name": "rule"},
        "spec": spec,
    }


def checked(tmp_path, policy, *manifests, flags=()):
    (source := tmp_path / "policy.yaml").write_text(json.dumps(policy))
    (file := tmp_path / "manifests.json").write_text(json.dumps(manifests))
    return forked_webhookd("check", *flags, "-p", source, file)


def custom(kind):
    return {"apiVersion": "a.test/v1", "kind": kind, "metadata": {"name": "a", "namespace": "shop"}}


@pytest.mark.parametrize("group", ["a.test", "*"])
@pytest.mark.parametrize(
    ("kind", "plural"),
    [("Redis", "redis"), ("Person", "people"), ("Index", "indices"), ("VirtualMachine", "vms"), ("NetDef", "net-defs")],
)
def test_a_plural_is_not_guessed_into_a_pass(tmp_path, group, kind, plural):
    done = checked(tmp_path, native("false", plural, group), custom(kind))
    assert (done.returncode, f"may be {plural}; give its CRD" in done.stdout) == (2, True)
    with pytest.raises(LoadError, match="cannot be judged"):
        admit(tmp_path / "policy.yaml", custom(kind))


def test_the_plural_of_what_looks_like_another_kind_is_only_a_note(tmp_path):
    policy = native("false", "certificates", "a.test")
    done = checked(tmp_path, policy, custom("Issuer"))
    assert (done.returncode, "taken to be issuers, and not certificates" in done.stderr) == (0, True)
    assert checked(tmp_path, policy, custom("Issuer"), flags=["--strict"]).returncode == 2
    assert "taken to be" not in checked(tmp_path, policy, custom("Issuer"), custom("Certificate")).stderr


def test_only_python_sees_a_dry_run(tmp_path):
    assert checked(tmp_path, native("request.dryRun", "pods"), pod()).returncode == 1
    assert not admit(library.cel(resources=["pods"], validations=[{"expression": "request.dryRun"}]), deployment(pod()))
    assert admit(validate("pods", name="careful")(lambda request: None if request.dry_run else "for real"), pod())


def test_a_default_is_noted_only_if_a_finding_is_about_it(tmp_path):
    policy = native("object.spec.containers.all(c, c.imagePullPolicy == 'Always')", "pods")
    assert "spec.containers[0].imagePullPolicy is not in the manifest" in checked(tmp_path, policy, pod()).stdout
    written = pod(containers=[{"name": "a", "image": "a", "imagePullPolicy": "Never"}])
    done = checked(tmp_path, policy, written, pod("passes", image="a:latest"))
    assert (done.returncode, "not in the manifest" in done.stdout + done.stderr) == (1, False)


def test_a_value_that_cannot_be_decoded_is_named():
    look = validate("pods", name="look")(lambda request: None)
    with pytest.raises(LoadError, match=r"cannot read spec\.containers\.env\.value"):
        admit(look, pod(containers=[{"name": "a", "image": "a", "env": [{"name": "N", "value": 1}]}]))


def test_validators_see_the_token_in_a_sidecar_but_the_result_shows_only_the_mutation():
    @mutate("pods")
    def sidecar(request):
        if len(containers := request.object["spec"]["containers"]) == 1:
            containers.append({"name": "proxy", "image": "proxy:1"})

    @validate("pods")
    def mounts(request):
        request.warn([len(one["volumeMounts"]) for one in request.object["spec"]["containers"]])

    result = admit([sidecar, mounts], pod())
    assert "[1, 1]" in result.warnings[0]
    assert result.patch == [{"op": "add", "path": "/spec/containers/1", "value": {"name": "proxy", "image": "proxy:1"}}]
    assert not {"volumes", "tolerations"} & result.object["spec"].keys()


@pytest.mark.parametrize(
    ("kind", "plural"),
    [
        ("CertificateRequest", "certificates"),
        ("GatewayClass", "gateways"),
        ("PrometheusRule", "prometheuses"),
        ("AppProject", "applications"),
        ("PodMonitorSetting", "pods"),
    ],
)
def test_a_sibling_kind_with_no_crd_is_not_taken_for_an_irregular_one(tmp_path, kind, plural):
    assert checked(tmp_path, native("false", plural, "a.test"), custom(kind)).returncode == 0


def test_an_update_gets_no_default_that_the_stored_object_lacks():
    stored = pod() | {"metadata": {"name": "web", "uid": "a"}}
    limits = simple("LimitRange", spec={"limits": [{"type": "Container", "default": {"cpu": 1}}]})
    policy = library.required_resources(limits=["cpu"], allow_existing=False)
    assert (
        admit(policy, pod(), cached=[limits]).allowed,
        admit(policy, pod(), old=stored, cached=[limits]).allowed,
    ) == (True, False)


def test_a_stored_object_in_another_version_is_refused():
    new = deployment(pod(), kind="DaemonSet")
    with pytest.raises(LoadError, match="give it as a DaemonSet in apps/v1"):
        admit(library.pinned_images(), new, old=new | {"apiVersion": "apps/v1beta2"})


def test_a_crds_default_comes_back_after_a_mutator():
    definition = crd("a.test")
    spec = {"type": "object", "properties": {"mode": {"type": "string", "default": "open"}}}
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"] = spec
    remove = mutate("widgets.a.test", name="remove")(lambda request: request.object["spec"].clear())
    tell = validate("widgets.a.test", name="tell")(lambda request: request.object["spec"]["mode"])
    assert admit([remove, tell], custom("Widget") | {"spec": {}}, cached=[definition]).violations[0].message == "open"
