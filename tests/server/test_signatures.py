"""`verify-images` against registries that want a login or misbehave, and keyless bundles."""

import base64
import itertools
import json
import time
import tracemalloc

import pytest

from tests.support.api import pod
from tests.support.process import Server, webhookd
from tests.support.registry import MANIFEST, PROVENANCE
from tests.support.registry_front import Front
from tests.support.reviews import review
from tests.support.sigstore_instance import Sigstore
from tests.support.supplied import new_authority
from tests.support.tools import ROOT
from tests.support.waiting import eventually
from webhookd import library
from webhookd.background import run_to_completion
from webhookd.errors import LoadError
from webhookd.kube.images import parse_image
from webhookd.signatures.claims import LEGACY_SIGNATURE_LAYER, SIGNATURE
from webhookd.signatures.verifier import RegistryVerifier

pytestmark = pytest.mark.xdist_group("signatures")
BASIC = f"Basic {base64.b64encode(b'ada:secret').decode()}"


def verify(front, reference=":signed", seconds=60, **parameters):
    defaults = {"keys": [front.registry.key()], "plain_http": not hasattr(front, "ca_file")}
    rule = library.verify_images(images=[front.host], **defaults | parameters).needs.registries
    verifier = RegistryVerifier([rule])

    async def ask():
        try:
            return await verifier.verify(
                rule, [parse_image(f"{front.host}/shop/web{reference}")], time.monotonic() + seconds
            )
        finally:
            await verifier.aclose()

    return run_to_completion(ask())[0]


def write_login(path, host, password="secret"):
    path.write_text(json.dumps({"auths": {f"https://{host}/v1/": {"username": "ada", "password": password}}}))
    return str(path)


def policy_file(folder, **parameters):
    (path := folder / "policies.yaml").write_text(
        json.dumps({"policies": [{"use": "verify-images", "with": parameters}]})
    )
    return path


def test_bundles_are_found_through_a_paged_referrers_api_and_whatever_that_answers(registry):
    with Front(registry) as front:
        front.intercept = front.only_referrers
        assert verify(front).digest == registry.signed
        assert verify(front, ":unsigned").violation.startswith("has no signature")
        for answer in [
            (200, {}, b'{"manifests": []}'),
            (500, {}, b""),
            (303, {"Location": "http://other.test/"}, b""),
            (200, {}, b"<html>"),
        ]:
            front.intercept = lambda seen, answer=answer: answer if "/referrers/" in seen.path else None
            assert verify(front).digest == registry.signed
            assert bool(verify(front, ":unsigned").error) == (answer[0] == 500)
        front.intercept = lambda seen: (200, {}, b"") if seen.method == "HEAD" else None
        assert verify(front).digest == registry.signed


def many_candidates(_):
    return 200, {}, json.dumps({"manifests": [{"digest": f"sha256:{number:064x}"} for number in range(2001)]}).encode()


FAULTS = {
    "answered 500": lambda _: (500, {}, b""),
    "answered 429": lambda _: (429, {}, b""),
    "answered 403; check the image's name": lambda _: (403, {}, b""),
    "wants a password": lambda _: (401, {"WWW-Authenticate": "Basic"}, b""),
    "is not a URL": lambda _: (302, {"Location": "http://[bad"}, b""),
    "redirects more than 4 times": lambda seen: (307, {"Location": seen.path}, b""),
    "sent more than 4 MiB": lambda _: (200, {}, itertools.repeat(b" " * 2**16, 2**12)),
    "not a manifest": lambda _: (200, {}, b"[" * 10**5),
    "something that is not a URL": lambda _: (302, {"Location": "http://[::1]@/"}, b""),
    "sent other bytes": lambda seen: (200, {}, b"{}") if "/blobs/" in seen.path else None,
    "more than 2,000 signatures": lambda seen: many_candidates(seen) if "/referrers/" in seen.path else (404, {}, b""),
    "more than 40 pages": lambda seen: (200, {"Link": f"<{seen.path}>; rel=next"}, b"{}"),
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_registry_that_misbehaves_is_an_error(registry, words):
    with Front(registry, FAULTS[words]) as front:
        assert words in verify(front, f"@{registry.signed}").error


def test_a_registry_that_drips_is_late(registry):
    with Front(registry) as front:
        front.intercept = lambda _: (200, {}, iter(lambda: b"" if front.closed.wait(0.05) else b" ", b""))
        assert verify(front, f"@{registry.signed}", seconds=0.5).is_late


def test_only_listed_hosts_are_contacted_and_only_the_token_server_gets_the_password(registry, tmp_path):
    def guarded(seen):
        if seen.authorization != "Bearer t0ken":
            challenge = f'Bearer realm="https://{tokens.host}/token",service="s",scope="repository:other:push"'
            return 401, {"WWW-Authenticate": challenge}, b""
        return (307, {"Location": f"https://{blobs.host}{seen.path}"}, b"") if "/blobs/" in seen.path else None

    def issue(seen):
        return (200, {}, b'{"token": "t0ken"}') if seen.authorization == BASIC else (401, {}, b"")

    authority = new_authority()
    with (
        Front(registry, guarded, authority) as front,
        Front(registry, issue, authority) as tokens,
        Front(registry, authority=authority) as blobs,
    ):
        assert "give its CA under `caFile`" in verify(front).error
        given = {"ca_file": front.ca_file, "dockerconfigjson": write_login(tmp_path / "login.json", front.host)}
        assert f"points to {tokens.host}, which was not contacted" in verify(front, **given).error
        assert tokens.seen == []
        assert f"points to {blobs.host}, which was not contacted" in verify(front, hosts=[tokens.host], **given).error
        assert blobs.seen == []
        assert verify(front, hosts=[tokens.host, blobs.host], **given).digest == registry.signed
        assert {seen.path for seen in tokens.seen} == {"/token?service=s&scope=repository:shop/web:pull"}
        assert {seen.authorization for seen in blobs.seen} == {None}
        assert BASIC not in {seen.authorization for seen in front.seen}
        assert "answered 401" in verify(front, hosts=[f"*{tokens.host.removeprefix('127')}"], **given).error
        front.intercept = lambda seen: (307, {"Location": f"http://{registry.host}{seen.path}"}, b"")
        assert "without HTTPS" in verify(front, hosts=[registry.host], **given).error


def test_a_changed_login_is_read_again_and_a_tag_that_arrives_unpinned_gets_a_warning(registry, tmp_path):
    def guarded(seen):
        refusal = (403 if seen.authorization else 401, {"WWW-Authenticate": 'Basic realm="r"'}, b"")
        return None if seen.authorization == BASIC else refusal

    with Front(registry, guarded) as front:
        login = write_login(tmp_path / "login.json", front.host, "expired")
        policies = policy_file(
            tmp_path, images=[front.host], keys=[registry.key()], plainHttp=True, dockerconfigjson=login
        )
        image = f"{front.host}/shop/web:signed"
        sent = review(
            pod(
                image="nginx",
                initContainers=[{"name": "i", "image": image}],
                volumes=[{"name": "v", "image": {"reference": image}}],
            )
        )
        with Server(tmp_path, policies, "--log-level=debug") as server:
            refused = server.answer("/validate", sent)["status"]
            assert (refused["code"], "answered 403" in refused["message"]) == (500, True)
            write_login(tmp_path / "login.json", front.host)
            eventually(lambda: server.answer("/validate", sent)["allowed"], every=0.2)
            missing = server.answer("/mutate", review(pod(image=f"{front.host}/shop/web:missing")))["status"]
            assert (missing["code"], "does not exist" in missing["message"]) == (403, True)
            warnings = server.answer("/validate", sent)["warnings"]
        assert [f"is not pinned to {registry.signed}" in warning for warning in warnings] == [True, True]
        assert not any(secret in server.log for secret in ("secret", "expired", BASIC.split()[1]))


def test_check_verifies_unless_it_is_offline(registry, tmp_path):
    with Front(registry) as front:
        policies = policy_file(tmp_path, images=[front.host], keys=[registry.key()], plainHttp=True)

        def check(tag, *flags):
            manifest = json.dumps(pod(image=f"{front.host}/shop/web:{tag}"))
            return webhookd("check", "-p", policies, *flags, "-", text=manifest)

        offline = check("signed", "--offline")
        assert (offline.returncode, "1 could not be judged" in offline.stdout, front.seen) == (2, True, [])
        signed = check("signed", "--diff")
        assert (signed.returncode, "Unclosed" in signed.stderr, registry.signed in signed.stdout) == (0, False, True)
        assert check("unsigned").returncode == 1

        given = {"images": [f"{front.host}/shop"], "keys": [registry.key()], "dockerconfigjson": "/not/mounted"}
        ignoring = {"use": "verify-images", "failurePolicy": "Ignore", "with": given}
        policies.write_text(
            json.dumps({"policies": [ignoring, {"use": "pinned-images", "with": {"require": "digest"}}]})
        )
        for flags, words in {(): "/not/mounted: cannot be read", ("--offline",): "could not be judged offline"}.items():
            done = check("unsigned", *flags)
            assert (done.returncode, words in done.stdout, "pinned-images" in done.stdout) == (2, True, False)
        assert (
            webhookd("check", "-p", policies, "-", text=json.dumps(pod(image=f"a@{registry.signed}"))).returncode == 0
        )


def test_what_a_registry_sends_is_not_kept(registry):
    def endless_blobs(seen):
        layers = [{"digest": f"sha256:{number:064x}", "mediaType": LEGACY_SIGNATURE_LAYER} for number in range(32)]
        if seen.path.endswith(".sig"):
            return 200, {}, json.dumps({"layers": layers}).encode()
        return (200, {}, itertools.repeat(b" " * 2**16, 65)) if "/blobs/" in seen.path else (404, {}, b"")

    with Front(registry, endless_blobs) as front:
        tracemalloc.start()
        try:
            assert "more than 4 MiB" in verify(front, f"@{registry.signed}").error
            assert tracemalloc.get_traced_memory()[1] < 32 * 2**20
        finally:
            tracemalloc.stop()


def test_a_keyless_bundle_counts_only_for_its_identity_its_issuer_and_its_root(registry, tmp_path):
    sigstore, signer = Sigstore(), {"identity": "ci@shop.test", "issuer": "https://id.test"}
    for name, instance in {"root": sigstore, "other": Sigstore()}.items():
        (tmp_path / name).write_text(instance.trusted_root())
    for tag, predicate_type in {"keyless": SIGNATURE, "keyless-attested": PROVENANCE}.items():
        digest = registry.push(tag)
        registry.attach_bundle(digest, sigstore.bundle(digest, *signer.values(), predicate_type))
    registry.attach_bundle(registry.push("keyless-copied"), sigstore.bundle(digest, *signer.values(), SIGNATURE))
    unlogged = json.loads(sigstore.bundle(digest := registry.push("keyless-unlogged"), *signer.values(), SIGNATURE))
    unlogged["verificationMaterial"]["tlogEntries"] = []
    registry.attach_bundle(digest, json.dumps(unlogged).encode())
    layer = registry.blob("shop/web", b"{}", LEGACY_SIGNATURE_LAYER)
    older = {
        "mediaType": MANIFEST,
        "config": layer,
        "layers": [layer | {"annotations": {"dev.sigstore.cosign/certificate": "a"}}],
    }
    registry.put("shop/web", f"{registry.push('keyless-older').replace(':', '-')}.sig", older)
    with Front(registry) as front:

        def answer(tag="keyless", **changes):
            return verify(front, f":{tag}", keys=[], keyless=signer | {"trustedRoot": str(tmp_path / "root")} | changes)

        assert answer().digest
        assert "has no signature by eve@shop.test through https://id.test" in answer(identity="eve@shop.test").violation
        assert "a keyless bundle names ci@shop.test" in answer(identity="eve@shop.test").violation
        assert answer(identity=["eve@shop.test", "ci@shop.test"]).digest
        assert [bool(answer(identity=[], identityPattern=one).digest) for one in (r"\w+@shop\.test", "shop")] == [
            True,
            False,
        ]
        assert "OIDCIssuer does not match" in answer(issuer="https://other.test").violation
        assert "does not verify" in answer(trustedRoot=str(tmp_path / "other")).violation
        assert "no entry in a transparency log" in answer("keyless-unlogged").violation
        assert "cosign 2's format, which is not supported" in answer("keyless-older").violation
        assert all(answer(tag).violation for tag in ("keyless-attested", "keyless-copied", "signed"))


@pytest.mark.parametrize("content", [None, "", "{}", "secret"])
@pytest.mark.parametrize("option", ["caFile", "dockerconfigjson", "trustedRoot"])
def test_a_missing_or_wrong_file_is_named_at_the_start(tmp_path, option, content):
    path = str(tmp_path / "mounted")
    if content is not None:
        (tmp_path / "mounted").write_text(content)
    given = {"caFile": {"ca_file": path}, "dockerconfigjson": {"dockerconfigjson": path}}.get(option, {})
    rule = library.verify_images(
        images=["a.test"], keyless={"issuer": "a", "identity": "b", "trustedRoot": path}, **given
    )
    with pytest.raises(LoadError, match=f"^{option}: {path}") as raised:
        RegistryVerifier([rule.needs.registries])
    assert "secret" not in str(raised.value).replace(path, "").replace("kubectl create secret", "")


def test_a_replica_without_the_policy_imports_none_of_it(tmp_path):
    with Server(tmp_path, ROOT / "examples/policies", PYTHONPROFILEIMPORTTIME="1") as server:
        server.answer("/validate", review(pod()))
    assert "webhookd.library" in server.log
    assert not any(
        name in server.log for name in ("webhookd.signatures", "sigstore", "opentelemetry.sdk", "webhookd.importing")
    )
