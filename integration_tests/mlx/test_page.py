"""The examples in docs/mlx.md run, on the tiny model."""

import shlex

from integration_tests.docs.pages import ROOT, blocks
from integration_tests.mlx import engine  # noqa: F401  (skips without mlx-lm)
from samplers.cli import main

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PAGE = ROOT / "docs" / "mlx.md"


def test_python_examples(folder, capsys):
    names = {}
    for block in blocks(PAGE, "python"):
        exec(block.replace(MODEL, folder), names)
        assert capsys.readouterr().out.strip()
    *_, answer = names["outputs"].values()
    assert names["tokenizer"].decode(answer) in ("Yes</s>", "No</s>")


def test_the_command(folder, capsys):
    [line] = [block for block in blocks(PAGE, "sh") if block.startswith("samplers ")]
    assert main([*shlex.split(line)[1:], "--model", folder, "--max-tokens", "4"]) == 0
    assert capsys.readouterr().out.strip()
