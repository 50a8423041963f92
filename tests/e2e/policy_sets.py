"""Policies as objects: how soon a change is in force, and changes through restarts and a rollback."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.e2e.lab import FORBIDDEN, WORKLOADS, marked
from tests.support.policy_sets import VALUES, enforce, path_to, policy_set, rule, time_changes
from tests.support.release import unpack_release
from tests.support.scale import scaled
from tests.support.tools import ROOT

BY_THE_SET = marked("ConfigMap", "set")


def generation(number):
    """Each renames and rescopes the policy. With no gate, every write shows whether a replica answered."""
    options = {"name": f"n{number}", "gate": False, "excludeNamespaces": [f"other-{number}"]}
    forbids = "object.metadata.?labels.?forbid.orValue('') != 'set'"
    return policy_set("platform", rule(forbids, resources=["configmaps"], **options))


def sets(lab):
    lab.kubectl("delete", "-f", ROOT / "deploy/crds.yaml", "--ignore-not-found")
    lab.deploy(*VALUES)
    with tempfile.TemporaryDirectory() as folder:
        lab.note(time_changes(lab.api, lab.kubectl, Path(folder), WORKLOADS, scaled(20, 100)))
    enforce(lab.api, generation(0))

    def disturb():
        lab.kubectl("rollout", "restart", "deployment")
        lab.settle()
        for _ in range(2):
            lab.kubectl("delete", "pod", lab.leader())
            lab.settle()

    title, changes = "Changing a set during a rolling restart and two changes of leader", 0
    with lab.writing(title, forbidden=[*FORBIDDEN, BY_THE_SET]), ThreadPoolExecutor() as pool:
        disturbed = pool.submit(disturb)
        while not disturbed.done() or changes < scaled(20, 200):
            enforce(lab.api, generation(changes := changes + 1))
        disturbed.result()
    lab.note(f"the set changed {changes} times meanwhile")
    lab.api.must("DELETE", path_to(generation(0)))


def sets_rollback(lab):
    if not lab.has("a rollback with sets in force", "E2E_RELEASED_IMAGE"):
        return
    with tempfile.TemporaryDirectory() as folder:
        lab.deploy(chart=unpack_release(Path(folder), lab.released_commit) / "helm/webhookd", image=lab.released_image)
    lab.kubectl("apply", "-f", ROOT / "deploy/crds.yaml")
    with lab.writing("helm upgrade that turns sets on"):
        lab.deploy(*VALUES)
        enforce(lab.api, generation(0))
    assert lab.refuses(BY_THE_SET)
    with lab.writing("helm rollback to a release with no sets"):
        lab.helm("rollback", "webhookd")
    assert not lab.refuses(BY_THE_SET)
    lab.api.must("DELETE", path_to(generation(0)))
