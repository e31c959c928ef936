"""Plugins, found through real entry points by a fresh interpreter."""

import json
import os
import subprocess
import sys
import textwrap
import warnings

import pytest

from samplers.backends import faults
from samplers.errors import BackendWarning

PLUGINS = {
    "good": """
        from typing import Annotated
        from pydantic import Field
        from pydantic.dataclasses import dataclass
        from samplers import Sampler, hookimpl, primitives

        @dataclass(frozen=True)
        class BoostFirst(Sampler):
            '''Raise the logit of token 0.'''
            amount: Annotated[float, Field(ge=0, le=10)]

            def lower(self, vocabulary):
                return [primitives.Bias([0], [self.amount])]

        @hookimpl
        def register_samplers(register):
            register(BoostFirst)

        @hookimpl
        def register_dialects(register):
            from samplers.toolkit.dialects import Dialect, Order
            register(Dialect("backwards", Order("min_p top_k")))
    """,
    "unimportable": "import a_package_that_is_absent",
    "raising": """
        from samplers import hookimpl

        @hookimpl
        def register_samplers(register):
            raise RuntimeError("out of order")
    """,
    "usurping": """
        from pydantic.dataclasses import dataclass
        from samplers import Sampler, hookimpl

        @dataclass(frozen=True)
        class Choice(Sampler): ...

        @hookimpl
        def register_samplers(register):
            register(Choice)
    """,
    "undecorated": """
        import dataclasses
        from samplers import Sampler, hookimpl

        @dataclasses.dataclass(frozen=True)
        class Plain(Sampler): ...

        @hookimpl
        def register_samplers(register):
            register(Plain)
    """,
}


def run(script, path=None):
    """What the script prints, as JSON."""
    env = {**os.environ, "PYTHONPATH": str(path)} if path else None
    command = [sys.executable, "-c", textwrap.dedent(script)]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder in which all of `PLUGINS` are installed."""
    site = tmp_path_factory.mktemp("site")
    for name, source in PLUGINS.items():
        (site / f"{name}.py").write_text(textwrap.dedent(source))
        info = site / f"{name}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[samplers]\n{name} = {name}\n")
    return site


@pytest.fixture(scope="module")
def seen(site):
    """What a program sees with those plugins."""
    script = """
        import json, warnings, numpy, samplers
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            chain = samplers.parse("boost_first(amount=5) | top_k(1)")
        try:
            samplers.parse("boost_first(11)")
        except samplers.SamplerError as error:
            refusal = str(error)
        row = samplers.apply(numpy.float32([[1, 2]]), chain, backend="array")[0].tolist()
        warned = [str(warning.message) for warning in caught]
        flat = str(samplers.parse({"top_k": 2, "min_p": 0.5}, dialect="backwards"))
        seen = {"text": str(chain), "row": row, "refusal": refusal, "warnings": warned}
        print(json.dumps({**seen, "flat": flat}))
    """
    return run(script, site)


def test_an_installed_sampler_works_by_its_text_name_beside_the_built_in_ones(seen):
    assert seen["text"] == "boost_first(5) | top_k(1)"
    assert seen["row"] == [6, float("-inf")]


def test_an_installed_dialect_works_by_its_name(seen):
    assert seen["flat"] == "min_p(0.5) | top_k(2)"


def test_an_installed_sampler_refuses_as_the_built_in_ones_do(seen):
    assert seen["refusal"] == "boost_first: amount must be a number from 0 to 10; got 11."


@pytest.mark.parametrize(
    ("plugin", "cause"),
    [
        ("unimportable", "a_package_that_is_absent"),
        ("raising", "out of order"),
        ("usurping", "choice"),
        ("undecorated", "pydantic.dataclasses.dataclass"),
    ],
)
def test_a_broken_plugin_is_named_in_one_warning(seen, plugin, cause):
    [warning] = [warning for warning in seen["warnings"] if plugin in warning]
    assert cause in warning


def test_where_warnings_are_errors_each_fault_is_shown_and_the_other_plugins_work(site):
    command = [sys.executable, "-W", "error", "-m", "samplers", "check", "boost_first(5)"]
    env = {**os.environ, "PYTHONPATH": str(site)}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "boost_first(5)\n"), done.stderr
    named = [line.split()[4] for line in done.stderr.splitlines()]
    assert sorted(named) == ["raising", "undecorated", "unimportable", "usurping"]


def test_where_warnings_are_errors_a_broken_backend_is_still_named(monkeypatch):
    monkeypatch.setattr(faults, "_reported", set())
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("error")
        faults.warn_of(faults.Fault("gives wrong values"), "triton", "array", "cuda:0")
    assert [warning.category for warning in shown] == [BackendWarning]


def test_the_library_and_its_entry_points_import_nothing_heavy():
    script = """
        import json, sys
        from importlib.metadata import entry_points
        import samplers
        from samplers import hooks
        from samplers.chain.registry import known_samplers
        for point in entry_points(group="samplers"):
            point.load()
        for registered in known_samplers, hooks.backends, hooks.engines, hooks.commands:
            assert registered()
        assert samplers.parse({"n_predict": 1, "top_k": 5})
        samplers.Batch().add(0, "top_k(5)")
        assert not hooks.plugins()[1]
        print(json.dumps(list(sys.modules)))
    """
    assert not {"llvmlite", "numba", "torch", "transformers", "triton", "yaml"} & set(run(script))
