"""The parent chart of docs/installing.md, as it is written there, with no policy file yet."""

import re
import shutil

from tests.support.tools import ROOT


def write_parent_chart(folder):
    for path, text in re.findall(r"```\w*\n# parent/(\S+)\n(.*?)```", (ROOT / "docs/installing.md").read_text(), re.S):
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).write_text(text)
    shutil.copytree(ROOT / "helm/webhookd", folder / "charts/webhookd")
    (folder / "policies").mkdir()
