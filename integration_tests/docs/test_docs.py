"""The examples in the README and the docs run, and their links resolve."""

import re
import shlex

import pytest

from integration_tests.docs.pages import PAGES, ROOT, blocks
from samplers import cli

# An engine that has an environment of its own runs its page's examples there.
RUN_HERE = [p for p in PAGES if not (ROOT / "integration_tests" / p.stem / "test_page.py").exists()]


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("samplers ")]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [p for p in RUN_HERE if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        exec(compile(block, str(page), "exec"), namespace)


@pytest.mark.parametrize("page", list(filter(commands, RUN_HERE)), ids=lambda p: p.name)
def test_commands_run(page, capsys, monkeypatch, tmp_path):
    """In order, and in a folder that looks like the checkout but takes what they write."""
    for entry in ROOT.iterdir():
        if entry.is_dir():
            (tmp_path / entry.name).symlink_to(entry)
    monkeypatch.chdir(tmp_path)
    for arguments in commands(page):
        generates = arguments[0] in ("generate", "explain") and "--from" not in arguments
        assert cli.main([*arguments, *["--max-tokens", "4"] * generates]) == 0, arguments
        assert capsys.readouterr().out.strip()


def test_the_tutorial_shows_the_example_package():
    page, package = ROOT / "docs" / "extending.md", ROOT / "examples" / "my-samplers"
    shown = [block for block in blocks(page, "python") if "assert" not in block]
    assert (package / "my_samplers.py").read_text().endswith("\n\n".join(shown))
    assert all(block in (package / "pyproject.toml").read_text() for block in blocks(page, "toml"))


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text("utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
