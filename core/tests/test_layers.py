"""Plugins use only what the core declares. `lint-imports` checks modules, and this checks names."""

import ast
import importlib
from pathlib import Path

import pytest

from samplers import Sampler, opcodes, primitives

ROOT = Path(__file__).parents[2]
PLUGINS = sorted(ROOT.glob("plugins/*/samplers_*"))


def undeclared_imports(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (one.name for one in node.names if one.name.partition(".")[0] == "samplers")
        elif isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "samplers":
            declared = getattr(importlib.import_module(node.module), "__all__", ())
            yield from (f"{node.module}.{a.name}" for a in node.names if a.name not in declared)


def private_names(folder):
    """Those that its modules define, and those that they use."""
    nodes = [
        node for path in folder.rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))
    ]
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    defined = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    defined |= {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
    defined |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    private = (
        {n for n in names if n[0] == "_" and n[-1] != "_"}
        for names in (defined, {a.attr for a in attributes})
    )
    return tuple(private)


@pytest.mark.parametrize("plugin", PLUGINS, ids=lambda path: path.name)
def test_a_plugin_imports_only_declared_names(plugin):
    found = [name for path in plugin.rglob("*.py") for name in undeclared_imports(path.read_text())]
    assert not found


@pytest.mark.parametrize("plugin", PLUGINS, ids=lambda path: path.name)
def test_a_plugin_uses_no_private_name_of_the_core(plugin):
    (defined, used), (cores, _) = private_names(plugin), private_names(ROOT / "core/samplers")
    assert not (used - defined) & cores


def test_a_sampler_has_no_private_hook_to_override():
    assert not [name for name in vars(Sampler) if name[0] == "_" and name[1] != "_"][1:]  # ABC's


def test_the_check_finds_an_undeclared_name():
    source = "from samplers.toolkit import force, slot_batch\nimport samplers.batch"
    assert list(undeclared_imports(source)) == ["samplers.toolkit.slot_batch", "samplers.batch"]


def test_every_primitive_of_the_kernels_has_its_own_opcode_and_a_domain_for_each_field():
    assert sorted(opcodes.KINDS.values()) == list(opcodes.Kind)
    for kind in opcodes.KINDS:
        nested = {"tests", "then", "otherwise", "since"}  # primitives, checked in their turn
        assert primitives.domains(kind).keys() == kind.__dataclass_fields__.keys() - nested - {
            "secret"
        }
