"""The docs' samples run, and their links lead somewhere."""

import json
import re
import subprocess
import sys

import pytest

from tests.support.release import unpack_release
from tests.support.tools import ROOT
from webhookd.loading.sources import load

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def samples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [each for each in PAGES if samples(each, "python")], ids=lambda page: page.name)
def test_python_samples_load_and_their_tests_pass(page, tmp_path):
    program = tmp_path / "samples.py"
    program.write_text("\n".join(samples(page, "python")))
    assert load([program]).policies
    if "def test_" in program.read_text():
        subprocess.run([sys.executable, "-m", "pytest", "-q", program], cwd=tmp_path, check=True)


def load_policy_files(pages, folder):
    """Return how many there were."""
    found = [text for page in pages for text in samples(page, "yaml") if text.startswith("policies:")]
    for text in found:
        (folder / "sample.yaml").write_text(text)
        assert load([folder / "sample.yaml"]).policies
    return len(found)


def test_policy_file_samples_load(tmp_path):
    assert load_policy_files(PAGES, tmp_path) >= 12


def test_the_samples_of_policy_sets_load_together(tmp_path):
    (file := tmp_path / "sets.yaml").write_text("---\n".join(samples(ROOT / "docs/policy-sets.md", "yaml")))
    assert len(load([file], offline=True).exemptions) == 2


def test_the_samples_and_examples_of_the_last_release_run_unchanged(tmp_path):
    released = unpack_release(tmp_path / "released")
    pages = [released / "README.md", *(released / "docs").glob("*.md")]
    assert load_policy_files(pages, tmp_path) >= 12
    for page in (page for page in pages if samples(page, "python")):
        (folder := tmp_path / page.stem).mkdir()
        test_python_samples_load_and_their_tests_pass(page, folder)
    examples = released / "examples"
    for source in [*examples.glob("extensions/*.py"), *examples.glob("rollout/*"), examples / "policies"]:
        # The release itself is run from its own folder, which Python then puts first on its path.
        command = [sys.executable, "-m", "webhookd", "check", "-o", "json", "-p", source, examples / "manifests"]
        then, now = (subprocess.run(command, cwd=cwd, capture_output=True, check=False) for cwd in (released, tmp_path))
        results = [json.loads(done.stdout)["results"] for done in (then, now)]
        assert "findings" not in results[0][0]
        assert [{key: new[key] for key in old} for old, new in zip(*results, strict=True)] == results[0], source
        assert now.returncode == then.returncode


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
