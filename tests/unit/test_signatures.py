"""What `verify-images` decides with no registry, and how long it remembers one's answers."""

import asyncio
import json
import random
import time

import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa

from tests.support.api import pod
from tests.support.gate_cases import Gated, any_write, as_review, policies_by_built_in
from tests.support.registry import ANY_KEY, public_pem
from tests.support.reviews import ask, deployment, engine_of, review
from tests.support.scale import scaled
from webhookd import library
from webhookd.errors import LoadError
from webhookd.kube.images import Image
from webhookd.policy.registries import ImageAnswer, ImageVerifier, StandInVerifier
from webhookd.signatures import lookups
from webhookd.signatures.registry import Unavailable
from webhookd.testing import admit

DIGEST = f"sha256:{'a' * 64}"
WEB = Image("corp.test", "shop/web", None, DIGEST)


def policy(**changes):
    return library.verify_images(**{"images": ["corp.test/shop"], "keys": [ANY_KEY]} | changes)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"images": []}, "images: is empty"),
        ({"images": ["corp.test/*"]}, "images: .* no scheme, tag or wildcard"),
        ({"keys": []}, "keys: give at least one"),
        ({"keys": ["cosign.pub"]}, "item 1 is not a public key"),
        ({"keys": [ANY_KEY, ANY_KEY[:40] + ANY_KEY[48:]]}, "item 2 is damaged"),
        ({"keys": ["-----BEGIN ENCRYPTED SIGSTORE PRIVATE KEY-----"]}, "item 1 is a private key"),
        ({"keys": [public_pem(ed25519.Ed25519PrivateKey.generate())]}, "unsupported type"),
        ({"keys": [public_pem(rsa.generate_private_key(65537, 1024))]}, "unsupported type"),
        ({"keyless": {"identity": "a", "trustedRoot": "b"}}, "keyless: add issuer"),
        ({"keyless": {"identty": "a"}}, "did you mean 'identity'"),
        ({"hosts": ["https://a.test"]}, "hosts: write"),
        ({"hosts": ["*.com"]}, "hosts: write"),
        ({"attestations": ["slsaprovenance"]}, "as a predicate type"),
        ({"ca_file": "-----BEGIN CERTIFICATE-----\n"}, "the path of a file"),
        ({"reinvoke": "no"}, "not true or false"),
    ],
)
def test_bad_parameters_are_refused_at_load(changes, words):
    with pytest.raises(LoadError, match=words):
        policy(**changes)


@pytest.mark.parametrize("key", [ANY_KEY.replace("\n", "\r\n"), ANY_KEY.replace("\n", " "), f"# old\n{ANY_KEY * 2}"])
def test_a_key_reads_as_people_paste_it(key):
    assert policy(keys=key).needs.registries.keys == (key,)


@pytest.mark.parametrize("host", ["corp.test", "Corp.Test", "corp.test:443", "corp.test:00443", "corp.test."])
def test_no_other_spelling_of_the_host_escapes(host):
    assert not admit(policy(), pod(image=f"{host}/shop/web:1"), signed=[])


@pytest.mark.parametrize(
    ("prefix", "image"),
    [
        ("docker.io/nginx", "nginx"),
        ("docker.io/nginx", "nginx/unit"),
        ("reg:443", "REG/a"),
        ("docker.io/library", "docker.io:0443/a"),
    ],
)
def test_a_prefix_covers_what_it_seems_to(prefix, image):
    assert not admit(policy(images=[prefix]), pod(image=image), signed=[])


def test_policies_on_different_registries_share_no_entry():
    entries = engine_of(
        policy(), policy(name="b", images=["b.test"]), library.pinned_images(timeout_seconds=10)
    ).policy_set.entries
    assert {len(entry.bindings) for entry in entries} == {1}


def test_admit_takes_a_stand_in_and_does_not_guess_without_one():
    signed = [f"corp.test/shop/web:1@{DIGEST}", "corp.test:443/shop/db"]
    result = admit(policy(), pod(image="corp.test/shop/web:1"), signed=signed)
    assert (result.allowed, result.warnings, result.patch[0]["value"]) == (True, [], signed[0])
    assert admit(policy(), pod(image="corp.test/shop/db:latest"), signed=signed)
    assert not admit(policy(), pod(image="corp.test/shop/web:2"), signed=signed)
    assert admit(policy(), pod(image="corp.test/shopping/web:2"))
    for mode in ("enforce", "warn"):
        with pytest.raises(LoadError, match="signed="):
            admit(policy(mode=mode), pod(image="corp.test/shop/web:1"))


def test_pinning_comes_after_a_rewrite_and_before_a_rule_that_wants_digests():
    policies = [
        policy(),
        library.pinned_images(require="digest"),
        library.rewrite_registry(from_="docker.io", to="corp.test/shop"),
    ]
    result = admit(policies, pod(image="web:1"), signed=[pinned := f"corp.test/shop/library/web:1@{DIGEST}"])
    assert (result.allowed, result.object["spec"]["containers"][0]["image"]) == (True, pinned)


def test_another_policy_s_preview_counts_on_the_pinning_and_asks_no_registry():
    engine = engine_of(policy(workloads="off"), library.pinned_images(require="digest", workloads="enforce"))
    engine.images = None
    for image, allowed in {"corp.test/shop/web:1": True, "corp.test/other:1": False}.items():
        assert ask(engine, review(deployment(pod(image=image)), resource="deployments"))["allowed"] is allowed


def test_a_pause_stops_the_pinning_too():
    engine = engine_of(policy())
    engine.images, sent = StandInVerifier([]), review(pod(image="corp.test/shop/web:1"))
    assert "patch" in ask(engine, sent, "/mutate")
    engine.paused = frozenset(["verify-images"])
    assert "patch" not in ask(engine, sent, "/mutate")


def test_whenever_a_tag_is_pinned_the_gate_of_the_pinning_is_true():
    seeded, pinned, spared = random.Random(1), 0, 0
    for verifying in policies_by_built_in()["verify-images"]:
        engine, gate = engine_of(verifying), Gated(verifying, entry=-1)
        engine.images, route = StandInVerifier([]), engine.router.entry_route(gate.entry)
        for _ in range(scaled(300, 17_000)):
            sent = as_review(*any_write(seeded, verifying))
            if engine.router.plan(route, sent).direct:
                acted, is_open = not asyncio.run(engine.answer(route, sent)).is_plain_allow, gate.is_open(sent)
                assert is_open or not acted, (verifying.needs.registries.prefixes, sent.object, sent.old_object)
                pinned, spared = pinned + acted, spared + (not is_open)
    assert (pinned > 20, spared > 300) == (True, True)


class Remembering:
    """Lookups with a clock that the test moves."""

    def __init__(self):
        self.now, self.calls, self.answer, self.may_answer = 0, 0, ImageAnswer(DIGEST), asyncio.Event()
        self.lookups = lookups.Lookups(self._look_up, 3600, 2, lambda: self.now)
        self.may_answer.set()

    async def _look_up(self, image):
        self.calls += 1
        await self.may_answer.wait()
        if self.answer.error == "odd":
            raise IndexError
        if self.answer.error:
            raise Unavailable(self.answer.error)
        return self.answer

    async def at(self, now, image=WEB, seconds=60):
        self.now = now
        return (await self.lookups.answers([image], time.monotonic() + seconds))[0]


def test_a_success_is_served_through_an_outage_for_a_day_but_not_after_a_refusal():
    async def run():
        cache = Remembering()
        assert (await cache.at(0), await cache.at(3599), cache.calls) == (ImageAnswer(DIGEST), ImageAnswer(DIGEST), 1)
        cache.answer = ImageAnswer(error="odd")
        assert "raised IndexError" in (await cache.at(3600)).warning
        cache.answer, cache.calls = ImageAnswer(error="it is down"), 1
        stale = ImageAnswer(DIGEST, warning="an answer from 120 min ago was used, since it is down")
        assert (await cache.at(7200), await cache.at(7201), cache.calls) == (stale, stale, 2)
        assert await cache.at(7201, WEB._replace(repository="shop/db")) == cache.answer
        assert await cache.at(86_400) == cache.answer
        for now, answer in enumerate([ImageAnswer(DIGEST), ImageAnswer(violation="gone"), ImageAnswer(error="down")]):
            cache.answer = answer
            assert await cache.at(90_000 + now * 3600) == answer

    asyncio.run(run())


def test_a_lookup_outlives_the_reviews_that_share_it_and_their_number_is_bounded(monkeypatch):
    monkeypatch.setattr(lookups, "MAX_LOOKUPS", 1)
    monkeypatch.setattr(lookups, "MAX_FAILURES", 2)

    async def run():
        cache = Remembering()
        cache.may_answer.clear()
        assert all(answer.is_late for answer in await asyncio.gather(*(cache.at(0, seconds=0.01) for _ in range(20))))
        assert "other images are waiting" in (await cache.at(0, WEB._replace(repository="shop/db"))).error
        cache.may_answer.set()
        assert (await cache.at(0), cache.calls) == (ImageAnswer(DIGEST), 1)
        cache.answer = ImageAnswer(violation="unsigned")
        for name in "abcda":
            await cache.at(0, WEB._replace(repository=name))
        assert (await cache.at(0), cache.calls) == (ImageAnswer(DIGEST), 6)

    asyncio.run(run())


def excepting(tmp_path, **criteria):
    given = {"images": ["corp.test/shop"], "keys": [ANY_KEY]}
    exception = {"policy": "verify-images", "reason": "r", **criteria}
    (path := tmp_path / "p.yaml").write_text(
        json.dumps({"policies": [{"use": "verify-images", "with": given}], "exceptions": [exception]})
    )
    return path


class Unsigned(ImageVerifier):
    """Every tag has DIGEST, and nothing is signed."""

    def __init__(self):
        self.asked = []

    async def resolve(self, rule, images, by):
        self.asked += images
        return [ImageAnswer(DIGEST) for _ in images]

    async def verify(self, rule, images, by):
        self.asked += images
        return [ImageAnswer(violation="has no signature") for _ in images]


@pytest.mark.parametrize("pattern", ["corp.test/shop/db:old", "corp.test/shop/db:o*"])
def test_a_tags_exception_covers_only_that_tags_digest(tmp_path, pattern):
    engine = engine_of(source := excepting(tmp_path, images=[pattern]))
    engine.images = Unsigned()
    own, other = (review(pod(image=f"corp.test/shop/db:old@sha256:{digit * 64}")) for digit in "ab")
    assert "excepted" in ask(engine, own)["auditAnnotations"]
    assert "not known to be that tag's digest" in ask(engine, other)["status"]["message"]
    with pytest.raises(LoadError, match="signed="):
        admit(source, pod(image=f"corp.test/shop/db:old@sha256:{'0' * 64}"))


@pytest.mark.parametrize("criteria", [{"images": ["corp.test/shop/db:old"]}, {"containers": ["web"]}])
def test_an_excepted_image_is_left_as_written_and_no_registry_is_asked(tmp_path, criteria):
    engine = engine_of(excepting(tmp_path, **criteria))
    engine.images, sent = Unsigned(), review(pod(image="corp.test/shop/db:old"))
    assert ("patch" in ask(engine, sent, "/mutate"), ask(engine, sent)["allowed"]) == (False, True)
    assert engine.images.asked == []
    sent["request"]["object"]["spec"]["initContainers"] = [{"name": "i", "image": "corp.test/shop/db:new"}]
    assert ("patch" in ask(engine, sent, "/mutate"), ask(engine, sent)["allowed"]) == (True, False)


def test_one_review_leaves_lookups_for_the_others_and_cannot_pad_its_way_in():
    async def run():
        cache, many = Remembering(), [WEB._replace(repository=f"r{number}") for number in range(250)]
        cache.may_answer.clear()
        flood = await cache.lookups.answers(many, time.monotonic() + 0.05)
        assert (all(answer.is_late for answer in flood), cache.calls) == (True, 4)
        other = asyncio.create_task(cache.at(0))
        await asyncio.sleep(0.01)
        assert cache.calls == 5
        cache.may_answer.set()
        assert await other == ImageAnswer(DIGEST)
        assert await cache.lookups.answers(many, time.monotonic() + 60) == [ImageAnswer(DIGEST)] * 250

    asyncio.run(run())
    padded = pod(containers=[{"name": f"c{n}", "image": f"corp.test/shop/a@sha256:{n:064x}"} for n in range(257)])
    assert "257 different images" in str(admit(policy(failure_policy="Ignore"), padded, signed=[]).violations)


@pytest.mark.parametrize(
    ("image", "is_allowed"), [("web:latest", False), ("web", False), ("web:1", True), (f"web:latest@{DIGEST}", True)]
)
def test_pinning_does_not_hide_latest_from_a_policy_that_forbids_it(image, is_allowed):
    written = f"corp.test/shop/{image}"
    assert admit([policy(), library.pinned_images()], pod(image=written), signed=[written]).allowed == is_allowed
