"""From the last release's replicas to this version's and back, under writes."""

import pytest

from tests.support.installation import TEAM
from tests.support.release import LAST, unpack_release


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
            assert {entry["name"] for entry in before} <= {entry["name"] for entry in site.entries()}
    assert site.entries() == before
