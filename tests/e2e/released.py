"""From a release to this version and back, under writes."""

import json
import tempfile
from pathlib import Path

from tests.e2e.lab import CONFIGURATIONS, FORBIDDEN, marked
from tests.support.release import unpack_release
from webhookd import __version__
from webhookd.registration.planning import GATE_CONDITION


def released(lab):
    if not lab.has("the upgrade from a release", "E2E_RELEASED_IMAGE"):
        return
    with tempfile.TemporaryDirectory() as folder:
        chart = unpack_release(Path(folder), lab.released_commit) / "helm/webhookd"
        lab.deploy(chart=chart, image=lab.released_image)
    authority, (version,), had_gate = status(lab)["certificates"]["ca"], versions(lab), has_gate(lab)
    added = marked("Secret", "added")
    # With --reuse-values, Helm takes the old chart's values in place of the new one's, so newer values are absent.
    for flags in ((), ("--reuse-values",)):
        with lab.writing(" ".join([f"helm upgrade from {version}", *flags])):
            lab.deploy(*flags, policies="second")
            assert (versions(lab), lab.refuses(added)) == ({__version__}, True)
            assert has_gate(lab)
        with lab.writing(f"helm rollback to {version}"):
            lab.helm("rollback", "webhookd")
            assert (versions(lab), lab.refuses(added)) == ({version}, False)
            assert has_gate(lab) == had_gate
    assert all(map(lab.refuses, FORBIDDEN))
    assert status(lab)["certificates"]["ca"] == authority, "one version could not read what the other had stored"


def has_gate(lab):
    return GATE_CONDITION in lab.kubectl("get", *CONFIGURATIONS, "-o", "json")


def status(lab):
    return json.loads(lab.webhookd("status", "-o", "json").stdout)


def versions(lab):
    return {replica["version"] for replica in status(lab)["replicas"]}
