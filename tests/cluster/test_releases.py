"""From the last release's replicas to this version's and back, under writes."""

import pytest

from tests.support.api import pod
from tests.support.installation import MUTATING, TEAM
from tests.support.many_validators import LARGE_POD, fifty_validators
from tests.support.release import LAST, unpack_release
from tests.support.reviews import review
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The variables under which a replica is one of the last release."""
    return {"PYTHONPATH": str(unpack_release(tmp_path_factory.mktemp("released"), LAST))}


def test_an_upgrade_and_a_rollback_fail_no_write(site, released):
    sources = (TEAM, site.source("policies: [{use: pod-security, with: {level: baseline}}]", ".yaml"))
    replicas = site.start(*sources, **released)
    before = site.entries()
    with site.writing():
        for version, has_description in (({}, True), (released, False)):
            replicas = [site.replace(replica, *sources, **version) for replica in replicas]
            site.until_enforcing(replicas[0].status["fingerprint"])
            assert (replicas[0].probe("/openapi.json")[0] == 200) == has_description
            assert ("witness" in str(site.configuration())) == has_description
            assert {entry["name"] for entry in before} <= {entry["name"] for entry in site.entries()}
    assert site.entries() == before


def test_a_replica_of_the_last_release_answers_witnesses_and_split_entries(site, released):
    sources = fifty_validators(site.folder)
    (leader,) = site.start(*sources, count=1)
    old = site.spawn(*sources, **released).until_ready()
    old.link.hold()  # or it would take over, and write entries of its own
    with site.out_of_service(leader):
        leader.kill()
    eventually(lambda: old.in_service and site.write(LARGE_POD | {"metadata": {"name": "a"}}).status == 403)
    before = old.metric("webhookd_reviews_total")
    assert site.write(LARGE_POD).status == 201
    assert old.metric("webhookd_reviews_total") > before
    assert old.metric("webhookd_refused_requests_total") == 0


def test_a_backstop_holds_with_a_replica_of_the_last_release_and_goes_with_a_rollback(site, released):
    source = site.source("policies: [{use: default-labels, with: {labels: {team: unowned}}}]", ".yaml")
    (leader,) = site.start(source, "--gate-mutators", count=1)
    old = site.spawn(source, **released).until_ready()
    (backstop,) = site.entries()
    path = backstop["clientConfig"]["url"].removeprefix(site.url)
    # The API server takes a patch from a validating webhook for a failed call.
    assert ["patch" in old.answer(path, review(pod(labels=labels))) for labels in ({}, {"team": "a"})] == [True, False]
    leader.process.terminate()

    def is_rolled_back():
        reply = site.write(pod())
        if not (reply.ok and reply.body["metadata"].get("labels") == {"team": "unowned"}):
            pytest.fail(str(reply))
        return not site.entries() and site.entries(MUTATING)[0]["failurePolicy"] == "Fail"

    eventually(is_rolled_back, 60)
