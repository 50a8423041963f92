"""The releases, taken from this repository's history."""

import io
import subprocess
import sys
import tarfile

from tests.support.tools import ROOT

RELEASES = FIRST, LAST = "d6969b4", "eeffadf"


def unpack_release(folder, commit=FIRST):
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=False)
    assert archive.returncode == 0, f"the commit {commit} is missing; run `git fetch --unshallow`"
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder


if __name__ == "__main__":
    unpack_release(*sys.argv[1:])
