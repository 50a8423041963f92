"""Images that real cosign signed, through a real API server."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from tests.support.api import path_of, pod
from tests.support.installation import GOOD, TEAM
from tests.support.registry import PROVENANCE
from tests.support.registry_front import Front
from tests.support.reviews import deployment
from tests.support.scale import scaled
from tests.support.waiting import eventually

pytestmark = pytest.mark.xdist_group("signatures")
CURVES = scaled([ec.SECP256R1()], [ec.SECP256R1(), ec.SECP384R1(), ec.SECP521R1()])
KEY_TYPES = {f"p{curve.key_size}": partial(ec.generate_private_key, curve) for curve in CURVES} | {
    f"rsa{bits}": partial(rsa.generate_private_key, 65537, bits) for bits in scaled([2048], [2048, 3072, 4096])
}


def verifying(host, keys, path="shop", **parameters):
    return {
        "use": "verify-images",
        "with": {"images": [f"{host}/{path}"], "keys": keys, "plainHttp": True, **parameters},
    }


def source(site, *policies, **others):
    return site.source(json.dumps({"policies": policies, **others}), ".yaml")


def running(image, name="web"):
    return pod(name, GOOD["metadata"]["labels"], image)


def image_in(obj):
    return obj["spec"]["containers"][0]["image"]


def test_signed_images_are_stored_with_their_digest_and_all_others_are_refused(site, registry):
    keys = [registry.key(), *(registry.key(name, make) for name, make in KEY_TYPES.items())]
    attested = verifying(registry.host, keys, "built", attestations=[PROVENANCE]) | {"name": "built"}
    site.start(source(site, verifying(registry.host, keys), attested), count=1)

    def refusal(tag, repository="shop/web"):
        reply = site.write(pod(image=f"{registry.host}/{repository}:{tag}"))
        assert reply.status == 403, reply.body
        return reply.message

    for legacy in (False, True):
        for key in KEY_TYPES:
            digest = registry.sign(registry.push(tag := f"{key}-{legacy}".lower(), index=key == "p256"), key, legacy)
            stored = site.api.create(pod(tag, image=f"{registry.host}/shop/web:{tag}"), site.workloads)
            assert image_in(stored) == f"{registry.host}/shop/web:{tag}@{digest}"
        registry.sign(registry.push(f"stranger-{legacy}"), "stranger", legacy)
        assert "has no signature by a listed key; looked among its referrers" in refusal(f"stranger-{legacy}")
        suffix = ".sig" * legacy
        copied = registry.push(f"copied-{legacy}")
        registry.retag(digest.replace(":", "-") + suffix, copied.replace(":", "-") + suffix)
        assert "has no signature" in refusal(f"copied-{legacy}")

        where = {"legacy": legacy, "repository": "built/web"}
        registry.sign(registry.push(f"only-attested-{legacy}", "built/web"), attest=PROVENANCE, **where)
        assert "has no signature by" in refusal(f"only-attested-{legacy}", "built/web")
        digest = registry.sign(registry.push(f"built-{legacy}", "built/web"), **where)
        registry.sign(digest, attest="https://example.com/other", **where)
        assert f"has no attestation {PROVENANCE} by" in refusal(f"built-{legacy}", "built/web")
        registry.sign(digest, attest=PROVENANCE, **where)
        digest = registry.sign(registry.push(f"good-{legacy}", "built/web"), attest=PROVENANCE, **where)
        registry.sign(digest, **where)
        assert site.write(pod(image=f"{registry.host}/built/web:good-{legacy}")).ok
    assert "has no signature" in refusal("unsigned")
    assert "has no signature" in refusal(f"signed@{registry.unsigned}")
    assert "does not exist" in refusal("missing")


def test_a_tag_that_moves_between_the_calls_changes_nothing_and_a_stored_pod_is_not_judged_again(site, registry):
    def move_after_first_lookup(seen):
        answer = front.pass_on(seen)
        if seen.path.endswith("/moving"):
            registry.retag("unsigned", "moving")
        return answer

    registry.retag("signed", "moving")
    with Front(registry, move_after_first_lookup) as front:
        web = f"{front.host}/shop/web"
        old = site.api.create(pod("old", image=f"{web}:unsigned"), site.workloads)
        forgetful = {"signatures.verifier.TAG_SECONDS": 0}
        site.start(source(site, verifying(front.host, [registry.key()])), count=1, constants=forgetful)
        stored = site.api.create(pod(image=f"{web}:moving"), site.workloads)
        assert image_in(stored) == f"{web}:moving@{registry.signed}"
        assert site.write(pod("later", image=f"{web}:moving")).status == 403

        front.seen.clear()
        assert image_in(site.api.patch("Pod", "old", site.workloads, {"metadata": {"labels": {"a": "b"}}})) == image_in(
            old
        )
        path = path_of("Pod", "web", site.workloads)
        stored["spec"]["containers"][0]["image"] = f"{web}:moving"
        assert image_in(site.api.must("PUT", path, stored)) == f"{web}:moving@{registry.signed}"
        assert site.write(pod("other", image=f"{front.host}/shopping/web:unsigned")).ok
        assert front.seen == []

        def debug(tag):
            added = {"spec": {"ephemeralContainers": [{"name": "debug", "image": f"{web}:{tag}"}]}}
            return site.api.call("PATCH", f"{path}/ephemeralcontainers", added)

        assert debug("unsigned").status == 403
        assert debug("signed").body["spec"]["ephemeralContainers"][0]["image"].endswith(registry.signed)
        written = site.write(deployment(pod(image=f"{web}:signed")))
        assert (image_in(written.body["spec"]["template"]), written.warnings) == (f"{web}:signed", [])
        assert "has no signature" in site.write(deployment(pod(image=f"{web}:unsigned"))).warnings[0]


def test_it_comes_and_goes_in_one_upgrade_and_many_pods_cost_each_replica_one_verification(site, registry):
    with Front(registry) as front:
        good = running(f"{front.host}/shop/web:signed")
        policies = source(site, verifying(front.host, [registry.key()]))
        replicas = site.start(TEAM, count=scaled(1, 3))
        with site.writing([good]):
            replicas = [site.replace(replica, TEAM, policies, fresh=True) for replica in replicas]
            site.until_enforcing(replicas[0].status["fingerprint"])
            with ThreadPoolExecutor(20) as pool:
                stored = {image_in(reply.body) for reply in pool.map(site.write, [good] * scaled(40, 200))}
            assert stored == {f"{image_in(good)}@{registry.signed}"}
            assert sum("/blobs/" in seen.path for seen in front.seen) == len(replicas)
            replicas = [site.replace(replica, TEAM) for replica in replicas]
            site.until_enforcing(replicas[0].status["fingerprint"])
        assert image_in(site.write(good).body) == image_in(good)


def test_a_registry_that_hangs_holds_up_no_other_policy_and_a_pause_covers_the_pinning(site, registry):
    with Front(registry) as front:
        front.intercept = front.hang
        policy = verifying(front.host, [registry.key()]) | {"timeoutSeconds": 5}
        exception = {"policy": "verify-images", "names": ["excepted"], "reason": "test"}
        (replica,) = site.start(TEAM, source(site, policy, exceptions=[exception]), count=1)
        covered = running(f"{front.host}/shop/web:signed")
        with site.writing():
            for image in (image_in(covered), f"{image_in(covered)}@{registry.signed}"):
                assert f"{front.host} did not answer in time" in site.write(running(image)).message
            assert site.write(running(image_in(covered), "excepted")).ok
        replica.kill()
        assert site.command("pause", "verify-images").returncode == 0
        entries = [*site.entries(), *site.entries("MutatingWebhookConfiguration")]
        assert [entry["name"] for entry in entries if "verify-images" in entry["clientConfig"]["url"]] == []
        assert len(entries) >= 2


def test_the_audit_and_check_verify_what_is_stored(install, registry):
    site = install("--set=audit.enabled=true")
    for tag in ("signed", "unsigned"):
        site.api.create(pod(tag, image=f"{registry.host}/shop/web:{tag}"), site.workloads)
    policies = source(
        site, verifying(registry.host, [registry.key()]) | {"mode": "audit", "namespaces": [site.workloads]}
    )
    (replica,) = site.start(policies, "--audit", count=1)
    findings = eventually(lambda: (replica.status["audit"] or {}).get("findings"))
    assert findings == [["verify-images", site.workloads, "fail", 1]]
    reply = site.write(pod(image=f"{registry.host}/shop/web:signed"))
    assert (image_in(reply.body), reply.warnings) == (f"{registry.host}/shop/web:signed", [])
    done = site.command("check", "--cluster", "--enforce", "-p", policies, "-n", site.workloads)
    assert (done.returncode, "web:unsigned@" in done.stdout, "web:signed" in done.stdout) == (1, True, False)
