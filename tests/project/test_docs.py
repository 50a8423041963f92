"""The docs' samples run, and their links lead somewhere."""

import re
import subprocess
import sys

import pytest

from tests.support.tools import ROOT
from webhookd.loading.sources import load

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def samples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [each for each in PAGES if samples(each, "python")], ids=lambda page: page.name)
def test_python_samples_load_and_their_tests_pass(page, tmp_path):
    program = tmp_path / "samples.py"
    program.write_text("\n".join(samples(page, "python")))
    assert load([program]).policies
    if "def test_" in program.read_text():
        subprocess.run([sys.executable, "-m", "pytest", "-q", program], cwd=tmp_path, check=True)


def test_policy_file_samples_load(tmp_path):
    found = [text for page in PAGES for text in samples(page, "yaml") if text.startswith("policies:")]
    assert len(found) >= 12
    for text in found:
        (tmp_path / "sample.yaml").write_text(text)
        assert load([tmp_path]).policies


def test_the_cel_guide_gives_the_output_that_it_shows(tmp_path):
    text = (page := ROOT / "docs/cel.md").read_text()
    for name, content in re.findall(r"this as\s+`(.*?)`[^`]*```\w+\n(.*?)```", text, re.DOTALL):
        (tmp_path / name).write_text(content)
    sessions = samples(page, "console")
    assert len(sessions) == 2
    for session in sessions:
        command, shown = session.split("\n", 1)
        done = subprocess.run(
            [sys.executable, "-m", *command.split()[1:]], cwd=tmp_path, capture_output=True, text=True, check=False
        )
        assert (done.returncode, done.stdout) == (1, shown)
    subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], anchor
