"""The extras, the support page and the workflow say what the test matrix runs."""

import re
import sys

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from ci import matrix
from integration_tests.install.places import ROOT

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
PAGE = (ROOT / "docs/support.md").read_text("utf-8")
# The distribution, its oldest release and its newest, by extra.
RANGES = {
    extra: (name, matrix.OLDEST[name], matrix.NEWEST[name])
    for extra, name in {
        "transformers": "transformers",
        "mlx": "mlx-lm",
        "vllm": "vllm",
        "sglang": "sglang",
        "grammars": "llguidance",
    }.items()
}
RANGES["trtllm"] = "transformers", matrix.TRTLLM_OLDEST["transformers"], RANGES["transformers"][2]
EMPTY = "sglang", "trtllm"


def specifiers(requirements):
    return {one.name: one.specifier for one in map(Requirement, requirements)}


def table(heading):
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    lines = [line for line in section.splitlines() if line.startswith("|")][2:]
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]


def pinned(part_name, distribution):
    environment = matrix.PARTS[part_name].runs[0].environment
    if distribution == "vllm":
        return environment.rig_variables["RIG_VLLM"]
    if distribution == "sglang":
        script = (ROOT / environment.rig / "setup.sh").read_text("utf-8")
        return re.search(r"sglang==(\S+)", script)[1]
    return str(specifiers(environment.pins)[distribution]).removeprefix("==")


@pytest.mark.parametrize("extra", EMPTY)
def test_an_extra_replaces_nothing_that_its_engine_brings(extra):
    assert PROJECT["optional-dependencies"][extra] == []


def test_the_pair_that_tensorrt_llm_pins_is_run():
    for name, release in ("transformers", "5.5.4"), ("llguidance", "0.7.29"):
        assert pinned("trtllm-pinned", name) == release
        assert f"{name} {release}" in PAGE


@pytest.mark.parametrize("extra", [extra for extra in RANGES if extra not in EMPTY])
def test_an_extra_runs_from_the_oldest_release_to_the_last_patch_of_the_newest(extra):
    name, oldest, newest = RANGES[extra]
    major, minor, _ = map(int, newest.split("."))
    declared = specifiers(PROJECT["optional-dependencies"][extra])[name]
    assert declared == SpecifierSet(f">={oldest},<{major}.{minor + 1}")


def test_the_floors_of_the_libraries_are_run():
    declared = PROJECT["dependencies"] + PROJECT["optional-dependencies"]["transformers"]
    for name in "numpy", "numba", "torch":
        floor = pinned("core-oldest", name).removesuffix(".*")
        assert specifiers(declared)[name] == SpecifierSet(f">={floor}")
    assert (
        PROJECT["requires-python"] == f">={matrix.PARTS['core-oldest'].runs[0].environment.python}"
    )


@pytest.mark.parametrize("extra", RANGES)
def test_the_page_gives_the_releases_and_the_parts_that_pin_them(extra):
    name, *releases = RANGES[extra]
    [[_, _, *cells]] = [row for row in table("Engines") if row[1] == f"`{extra}`"]
    for cell, release in zip(cells, releases, strict=True):
        stated, part = re.search(r"([\d.]+) \(`(\S+)`\)", cell).groups()
        assert stated == release == pinned(part, name)


def test_the_page_gives_the_parts_that_run_on_each_python():
    rows = {row[0]: set(re.findall(r"`(\S+)`", row[1])) for row in table("Python")}
    assert list(rows) == ["3.10", "3.11", "3.12", "3.13"]
    for python, named in rows.items():
        parts = matrix.PARTS.values()
        assert named == {part.name for part in parts if part.runs[0].environment.python == python}
        assert named


def test_the_workflow_runs_every_part():
    jobs = yaml.safe_load((ROOT / ".github/workflows/test.yml").read_text("utf-8"))["jobs"]
    parts = jobs["linux"]["strategy"]["matrix"]["part"]
    assert parts == ["", "quick", "engines", *(part.name for part in matrix.SLOW)]
    assert set(jobs["macos"]["strategy"]["matrix"]["part"]) <= set(matrix.PARTS)
