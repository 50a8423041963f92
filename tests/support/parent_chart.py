"""The parent chart of docs/guides/installing.md, as it is written there, with no policy file yet."""

import shutil

from tests.support.manual import blocks_in
from tests.support.tools import ROOT


def write_parent_chart(folder, blocks=None):
    for block in blocks or blocks_in(ROOT / "docs/guides/installing.md", "test"):
        path = folder / block.file.removeprefix("parent/")
        path.parent.mkdir(exist_ok=True)
        path.write_text(block.text)
    shutil.copytree(ROOT / "helm/webhookd", folder / "charts/webhookd")
    (folder / "policies").mkdir()
