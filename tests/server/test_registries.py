"""`verify-images` with the ways of real registries, and with many or large attestations."""

import asyncio
import hashlib
import json
import subprocess
import time
import tracemalloc

import pytest

from tests.server.test_signatures import verify
from tests.support.hosted_registries import BASIC, hosted
from tests.support.registry import PROVENANCE, digest_of
from tests.support.registry_front import Front
from tests.support.scale import scaled
from tests.support.supplied import new_authority
from webhookd import library
from webhookd.background import run_to_completion
from webhookd.kube.images import parse_image
from webhookd.pki.certificates import parse_bundle
from webhookd.signatures import addresses
from webhookd.signatures import registry as client
from webhookd.signatures.claims import BUNDLE_LAYER
from webhookd.signatures.logins import Login, Logins
from webhookd.signatures.verifier import RegistryVerifier

pytestmark = pytest.mark.xdist_group("signatures")
PASSWORD = {"username": "ada", "password": "secret"}
LOGINS = {"docker_hub": PASSWORD, "harbor": PASSWORD, "ecr": PASSWORD, "acr": {"identitytoken": "refresh"}}


def answers(references, **parameters):
    rule = library.verify_images(**parameters).needs.registries
    verifier = RegistryVerifier([rule])

    async def ask():
        try:
            by = time.monotonic() + 60
            return await asyncio.gather(*(verifier.verify(rule, [parse_image(one)], by) for one in references))
        finally:
            await verifier.aclose()

    return [found for (found,) in run_to_completion(ask())]


@pytest.mark.parametrize("service", ["docker_hub", "ghcr", "harbor", "acr", "ecr", "k8s_io"])
def test_a_signed_image_verifies_with_only_its_key_and_a_login(registry, service, tmp_path, monkeypatch):
    with hosted(registry, service, new_authority()) as mock:
        # Loopback stands in for the internet, and the mock's CA for a public one.
        monkeypatch.setattr(addresses, "is_public", "127.0.0.1".__eq__)
        monkeypatch.setenv("SSL_CERT_FILE", mock.front.ca_file)
        monkeypatch.setattr(client, "DOCKER_HUB_API", mock.front.host)
        monkeypatch.setattr(client, "DOCKER_HUB_TOKENS", mock.tokens.host)
        host, given = "docker.io" if service == "docker_hub" else mock.front.host, {}
        if service in LOGINS:
            (login := tmp_path / "login.json").write_text(json.dumps({"auths": {host: LOGINS[service]}}))
            given["dockerconfigjson"] = str(login)
        tags = [f"{host}/shop/web:{tag}" for tag in ("signed", "unsigned")]
        signed, unsigned = answers(tags, images=[host], keys=[registry.key()], **given)
    assert (signed.digest, unsigned.violation[:16]) == (registry.signed, "has no signature"), (signed, unsigned)
    assert not any(seen.authorization for seen in mock.elsewhere.seen)


def test_a_password_does_not_go_to_a_public_token_server_that_is_not_listed(registry, tmp_path, monkeypatch):
    monkeypatch.setattr(addresses, "is_public", "127.0.0.1".__eq__)
    with hosted(registry, "docker_hub", new_authority()) as mock:
        (login := tmp_path / "login.json").write_text(json.dumps({"auths": {mock.front.host: PASSWORD}}))
        assert (
            "list it under `hosts`" in verify(mock.front, ca_file=mock.front.ca_file, dockerconfigjson=str(login)).error
        )
    assert {seen.authorization for seen in mock.tokens.seen} == {None}


def test_only_an_address_of_the_open_internet_is_public():
    inner = (
        "127.0.0.1 10.0.0.1 169.254.169.254 100.64.0.1 0.0.0.0 224.0.0.1 168.63.129.16 2130706433 0x7f.1 ::1 fe80::1"
    )
    inner += " fd00:ec2::254 fec0::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1::1 ::127.0.0.1"
    assert list(filter(addresses.is_public, inner.split())) == []
    assert all(map(addresses.is_public, ["8.8.8.8", "2606:4700::1111", "64:ff9b::808:808"]))
    names = ["cdn.example.com", "localhost", "etcd", "a.b.SVC", "metadata.google.internal.", "10.0.0.1", "0x7f.0x1"]
    assert list(filter(addresses.looks_public, names)) == ["cdn.example.com"]


def test_a_ca_with_no_key_usage_is_trusted(registry, tmp_path):
    """As Harbor's guide makes it. Python refuses such a CA by default from 3.13 on."""
    authority = new_authority()
    (key := tmp_path / "ca.key").write_bytes(authority[1].pem)
    command = ["openssl", "req", "-x509", "-new", "-subj", "/CN=harbor", "-key", key]
    (plain,) = parse_bundle(subprocess.run(command, capture_output=True, check=True).stdout)
    with Front(registry, authority=(plain, authority[1])) as front:
        assert verify(front, ca_file=front.ca_file).digest == registry.signed
        assert "unable to get local issuer" in verify(front).error


def test_a_registry_that_asks_for_a_pause_gets_it(registry):
    with Front(registry, lambda _: (429, {"Retry-After": "60"}, b"")) as front:
        assert "is left alone for 60 s" in verify(front, f"@{registry.signed}").error
        assert len(front.seen) == 1


def test_a_login_s_wildcard_stays_within_one_label(tmp_path):
    (file := tmp_path / "login.json").write_text(json.dumps({"auths": {"*.example.com": PASSWORD}}))
    hosts = ["a.example.com", "a.b.example.com", "example.com", "a.example.com:5000", "a.example.com.evil.test"]
    assert [Logins(str(file)).login_for(f"{host}/app") for host in hosts] == [Login(BASIC), *[Login()] * 4]


def test_attestations_never_bury_a_signature(registry):
    def scan(number):
        layer = {"mediaType": BUNDLE_LAYER, "digest": f"sha256:{number:064x}"}
        return json.dumps({"layers": [layer], "annotations": {"dev.sigstore.bundle.predicateType": "scan"}}).encode()

    scans = {digest_of(manifest): manifest for manifest in map(scan, range(500))}
    index = json.loads(registry.manifest("shop/web", tag := registry.signed.replace(":", "-")))
    index["manifests"] += ({"digest": digest} for digest in scans)
    served = scans | {tag: json.dumps(index).encode()}

    def intercept(seen):
        return (200, {}, served[name]) if (name := seen.path.rpartition("/")[2]) in served else None

    with Front(registry, intercept) as front:
        assert verify(front).digest == registry.signed
        assert sum("/blobs/" in seen.path for seen in front.seen) == 1


def test_large_attestations_verify_one_at_a_time(registry, figure):
    filler = "".join(hashlib.sha256(b"%d" % number).hexdigest() for number in range(20_000_000 // 64))
    digest = registry.sign(registry.push("sbom"))
    registry.sign(digest, attest=PROVENANCE, predicate={"buildDefinition": {"buildType": filler}})
    # Each name is a lookup of its own.
    names = [f"shop/web{number}" for number in range(scaled(4, 20))]
    large = {}

    def intercept(seen):
        path = "/v2/shop/web/" + seen.path.split("/", 4)[4]
        return large.get(path) or large.setdefault(path, front.pass_on(seen._replace(path=path)))

    with Front(registry, intercept) as front:
        given = {"images": [front.host], "keys": [registry.key()], "plain_http": True, "attestations": [PROVENANCE]}
        references = [f"{front.host}/{name}@{digest}" for name in names]
        assert "raise `attestationLimit`" in answers(references[:1], attestation_limit="8Mi", **given)[0].error
        assert answers(references[:1], **given)[0].digest == digest
        tracemalloc.start()
        try:
            assert {found.digest for found in answers(references, **given)} == {digest}
            peak = tracemalloc.get_traced_memory()[1] / 2**20
        finally:
            tracemalloc.stop()
    assert peak < 200
    figure(f"{len(names)} attestations of 20 MB at once took at most {peak:.0f} MiB")
