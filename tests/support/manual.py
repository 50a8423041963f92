"""The fenced blocks of the README and docs/, and a shell that runs them. CONTRIBUTING.md describes the markers."""

import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support.process import environment
from tests.support.tools import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), *sorted((ROOT / "docs").glob("*/*.md"))]
_BLOCK = re.compile(r"^(?:<!-- (\w+)(?:: ([^\n]+))? -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Block:
    marker: str  # cluster, test, needs, or empty
    detail: str  # the test's name, or what is needed
    language: str
    text: str

    @property
    def is_shell(self):
        return self.language in ("sh", "console")

    @property
    def file(self):
        named = re.match(r"# (\S+\.\w+)\n", self.text)
        return named and named[1]

    @property
    def commands(self):
        """Each command with the output that is shown for it, or None."""
        text = self.text.replace("\\\n", "")
        if self.language == "console":
            steps = (step.partition("\n") for step in re.split(r"(?m)^\$ ", text)[1:])
            return [(command, shown) for command, _, shown in steps]
        return [(line, None) for line in text.splitlines() if self.is_shell]


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks_in(page, *markers):
    found = [Block(*parts) for parts in _BLOCK.findall(page.read_text())]
    return [block for block in found if not markers or block.marker in markers]


def blocks_for(test):
    """The blocks that are marked as run by this test."""
    found = [block for page in PAGES for block in blocks_in(page, "test") if block.detail == test]
    assert found, f"no block is marked <!-- test: {test} -->"
    return found


def save_files(blocks, folder):
    for block in blocks:
        if block.file:
            (folder / block.file).parent.mkdir(parents=True, exist_ok=True)
            (folder / block.file).write_text(block.text)


def assert_as_shown(done, shown):
    """`...` stands for any text. A command must succeed, unless the page shows an error or a denial."""
    said = done.stdout + done.stderr
    assert (done.returncode != 0) == bool(re.search("Error|denied", shown or "")), f"{done.args}\n{said}"
    if shown is not None:
        pattern = ".*".join(re.escape(part.strip()) for part in shown.split("..."))
        assert re.fullmatch(pattern, said.strip(), re.DOTALL), f"{done.args}\n{said}"


class Shell:
    """A reader's terminal, in a folder that looks like a clone and holds the page's files."""

    def __init__(self, page, folder, programs=(), **variables):
        self.folder = folder
        for name in ("examples", "helm"):
            (folder / name).symlink_to(ROOT / name)
        save_files(blocks_in(page), folder)
        folders = [str(Path(program).parent) for program in (sys.executable, *programs)]
        self._variables = environment(KUBECONFIG=str(folder / "no-cluster"), HOME=str(folder)) | variables
        self._variables["PATH"] = ":".join([*folders, self._variables["PATH"]])

    def run(self, command):
        if command.startswith("cd "):
            self.folder /= command.removeprefix("cd ")
            command = "true"
        return subprocess.run(
            ["bash", "-o", "pipefail", "-c", command],
            cwd=self.folder,
            env=self._variables,
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )
