"""The manual is short, its links lead somewhere, and its samples run. None of this needs a binary."""

import json
import re
import subprocess
import sys

import pytest
import typer

from scripts.generate import GENERATED
from tests.support.manual import PAGES, Shell, assert_as_shown, blocks_in, name_of
from tests.support.release import RELEASES, unpack_release
from tests.support.tools import ROOT
from webhookd.cli.main import app
from webhookd.loading.sources import load

MOST_WORDS = 18_000
OFFLINE_PROGRAMS = ("webhookd", "pytest", "cd")


def pages_with(wanted):
    return pytest.mark.parametrize("page", [page for page in PAGES if wanted(page)], ids=name_of)


def python_in(page):
    return [block.text for block in blocks_in(page, "") if block.language == "python" and not block.file]


def policy_files_in(page):
    return [block.text for block in blocks_in(page, "") if block.language == "yaml" and not block.file]


def commands_in(page, *markers):
    return [step for block in blocks_in(page, *markers) for step in block.commands]


def test_the_written_pages_stay_short():
    written = [page for page in (ROOT / "docs").rglob("*.md") if name_of(page) not in GENERATED]
    assert sum(len(page.read_text().split()) for page in written) < MOST_WORDS


@pages_with(lambda page: "```" in page.read_text())
def test_every_block_is_run_or_marked(page):
    assert page.read_text().count("```") == 2 * len(blocks_in(page)), "start each fence at the margin"
    words = " ".join(command for command, _ in commands_in(page, "", "cluster")).replace("=", " ").replace("'", " ")
    for block in blocks_in(page):
        if block.marker == "needs":
            assert block.detail, f"say what it needs:\n{block.text}"
        elif block.marker == "test":
            tests = "".join(file.read_text() for file in (ROOT / "tests").glob("*/test_*.py"))
            body = re.search(rf"(?ms)^def {block.detail}\(.*?(?=^\S|\Z)", tests)
            assert body and f'blocks_for("{block.detail}")' in body[0], f"{block.detail} does not take its blocks"
        elif block.marker:
            assert block.marker == "cluster" and block.commands, f"no such marker for this block:\n{block.text}"
        elif block.is_shell:
            assert {command.split()[0] for command, _ in block.commands} <= {*OFFLINE_PROGRAMS}, block.text
            assert block.commands, block.text
        elif block.file:
            assert block.file in words.split(), f"no command that is run uses {block.file}"
        else:
            assert block.language in ("python", "yaml"), f"nothing runs this:\n{block.text}"


def assert_python_works(page, folder):
    (program := folder / "samples.py").write_text("\n".join(python_in(page)))
    assert load([program]).policies
    if "def test_" in program.read_text():
        subprocess.run([sys.executable, "-m", "pytest", "-q", program], cwd=folder, check=True)


@pages_with(python_in)
def test_python_samples_load_and_their_tests_pass(page, tmp_path):
    assert_python_works(page, tmp_path)


@pages_with(policy_files_in)
def test_policy_files_load_beside_the_page_s_python(page, tmp_path):
    (program := tmp_path / "samples.py").write_text("\n".join(python_in(page)))
    for text in policy_files_in(page):
        (file := tmp_path / "sample.yaml").write_text(text)
        loaded = load([program, file] if python_in(page) else [file])
        assert loaded.policies and not loaded.mistakes


@pages_with(lambda page: commands_in(page, ""))
def test_offline_commands_do_what_the_page_shows(page, tmp_path):
    shell = Shell(page, tmp_path)
    for command, shown in commands_in(page, ""):
        assert_as_shown(shell.run(command), shown)


@pages_with(lambda page: "`webhookd " in page.read_text())
def test_commands_in_the_text_have_the_flags_that_they_are_given(page):
    commands = typer.main.get_command(app).commands
    for name, rest in re.findall(r"`webhookd\s([a-z]+)([^`]*)`", page.read_text()):
        flags = {flag for each in commands[name].params for flag in each.opts + each.secondary_opts}
        assert set(re.findall(r"(?<=\s)--?[a-z-]+", rest)) <= flags, name + rest


def test_the_pages_that_code_and_messages_name_exist():
    files = [file for folder in ("webhookd", "helm", "bench") for file in (ROOT / folder).rglob("*")]
    texts = [file.read_text() for file in files if file.suffix in (".py", ".yaml", ".tpl", ".txt")]
    named = {path for text in texts for path in re.findall(r"docs/[\w/-]+\.md", text)}
    assert named and {path for path in named if not (ROOT / path).exists()} == set()


@pytest.mark.parametrize("commit", RELEASES)
def test_the_samples_and_examples_of_a_release_run_unchanged(tmp_path, commit):
    released = unpack_release(tmp_path / "released", commit)
    pages = [released / "README.md", *(released / "docs").glob("*.md")]
    files = [block for page in pages for block in blocks_in(page) if block.text.startswith("policies:")]
    assert len(files) >= 12
    for block in (block for block in files if "use: team-label" not in block.text):  # that one needs a Python file
        (tmp_path / "sample.yaml").write_text(block.text)
        assert load([tmp_path / "sample.yaml"]).policies
    for page in (page for page in pages if python_in(page)):
        (folder := tmp_path / page.stem).mkdir()
        assert_python_works(page, folder)
    examples = released / "examples"
    for source in [*examples.glob("extensions/*.py"), *examples.glob("rollout/*"), examples / "policies"]:
        # The release itself is run from its own folder, which Python then puts first on its path.
        command = [sys.executable, "-m", "webhookd", "check", "-o", "json", "-p", source, examples / "manifests"]
        then, now = (subprocess.run(command, cwd=cwd, capture_output=True, check=False) for cwd in (released, tmp_path))
        results = [json.loads(done.stdout)["results"] for done in (then, now)]
        assert ("findings" in results[0][0]) == (commit != RELEASES[0])
        assert [{key: new[key] for key in old} for old, new in zip(*results, strict=True)] == results[0], source
        assert now.returncode == then.returncode


@pytest.mark.parametrize("page", [ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *PAGES], ids=name_of)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], anchor
