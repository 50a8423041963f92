"""The time from `kubectl apply` until a set is in force, beside that of a plain `kubectl apply`."""

import contextlib
import io

from tests.support.control_plane import ControlPlane
from tests.support.installation import Installation
from tests.support.policy_sets import FLAGS, VALUES, install_crds, time_changes


def set_changes(folder, changes):
    (folder := folder / "sets").mkdir()
    with contextlib.redirect_stdout(io.StringIO()), ControlPlane(folder) as plane:
        install_crds(plane.api)
        with contextlib.closing(Installation(plane, folder, *VALUES)) as site:
            site.start(*FLAGS, count=3)
            return time_changes(plane.api, plane.kubectl, folder, site.workloads, changes, site.name)
