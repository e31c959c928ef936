"""The command line where there is no torch, and the error where there is no mlx-lm."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from integration_tests.mlx.engine import mlx_lm

# isort: split
from integration_tests.failing_grammar import fail_after_two_tokens
from samplers import hooks
from samplers.cli import main
from samplers_mlx import generate_kwargs

MAIN = "from samplers.cli import main; sys.exit(main(sys.argv[1:]))"


def without(package, code, *arguments):
    code = f"import sys; sys.modules[{package!r}] = None; {code}"
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)


@pytest.fixture(autouse=True)
def no_progress(monkeypatch):
    """Keep standard error the same however slow the machine is."""
    monkeypatch.setattr("samplers.toolkit.command_line.progress.FIRST_NOTICE", None)


@pytest.fixture
def command(capsys, folder):
    def command(*arguments, model=folder):
        capsys.readouterr()
        return main(
            ["generate", "--engine=mlx", f"--model={model}", *arguments]
        ), *capsys.readouterr()

    return command


@pytest.mark.skipif(".venv-mlx" not in Path(sys.prefix).name, reason="only for `ci/test mlx`")
def test_this_environment_has_no_torch():
    assert find_spec("torch") is None


def test_mlx_is_the_default_and_uses_the_chat_template(folder, model, tokenizer):
    kwargs = generate_kwargs("top_k(20)", tokenizer, seed=4, max_tokens=9)
    text = mlx_lm.generate(model, tokenizer, "user: Hi\nassistant: <think></think>", **kwargs)
    options = "--chain=top_k(20)", "--seed=4", "--max-tokens=9", f"--model={folder}"
    done = without("torch", MAIN, "generate", *options, "Hi")
    assert (done.returncode, done.stdout) == (0, text + "\n"), done.stderr


@pytest.mark.parametrize(
    ("installed", "engine"),
    [
        ({"mlx_lm", "transformers"}, "mlx"),
        ({"mlx_lm", "transformers", "torch"}, "transformers"),
        ({"mlx_lm"}, "transformers"),
        ({"transformers"}, "transformers"),
    ],
)
def test_the_default_engine(monkeypatch, capsys, installed, engine):
    for name, real in hooks.engines().items():
        naming = real._replace(generate=lambda _, write, name=name, **__: write(name))
        monkeypatch.setitem(hooks.engines(), name, naming)
    monkeypatch.setattr("samplers_mlx.plugin.find_spec", installed.__contains__)
    assert main(["generate", "Hi"]) == 0
    assert capsys.readouterr().out == engine + "\n"


def test_a_grammar_warns_only_if_it_is_cut_off(command):
    status, out, err = command("--regex=[0-9]{5}", "Hi")
    assert (status, err) == (0, "")
    assert re.fullmatch(r"\d{5}\n", out)
    status, out, err = command("--regex=[0-9]{5}", "--max-tokens=2", "Hi")
    assert (status, len(out)) == (0, 3)
    assert "cut off after 2 tokens" in err


def test_it_says_when_max_tokens_cuts_the_text(command):
    status, _, err = command("--chain=min_length(9)", "--max-tokens=2", "Hi")
    assert status == 0
    assert "cut off after 2 tokens. The limits are --max-tokens" in err


def test_it_fails_if_the_grammar_does(command, tokenizer, monkeypatch):
    fail_after_two_tokens(monkeypatch, tokenizer)
    status, out, err = command("--regex=[0-9]{5}", "Hi")
    assert (status, len(out), err.count("\n")) == (1, 3, 1)
    assert "its grammar failed: out of room" in err


def test_a_folder_with_no_model_is_one_line(command, tmp_path):
    status, out, err = command("Hi", model=tmp_path)
    assert status != 0
    assert (out, err.count("\n")) == ("", 1)
    assert "Cannot load the model" in err


@pytest.mark.parametrize(("name", "expected"), [("list", "min_p"), ("doctor", r"Engines: mlx \d")])
def test_other_commands_need_no_torch(name, expected):
    done = without("torch", MAIN, name)
    assert done.returncode == 0, done.stderr
    assert re.search(expected, done.stdout)


@pytest.mark.parametrize(
    ("package", "code"),
    [
        ("mlx", "from samplers_mlx import generate_kwargs"),
        ("mlx", "from samplers_mlx import make_sampler"),
        ("mlx_lm", MAIN),
    ],
    ids=["generate_kwargs", "make_sampler", "command"],
)
def test_the_import_error_names_the_extra_and_the_python(package, code):
    # A finder, since a None in sys.modules would give the submodule's name, unlike a real absence.
    absent = (
        f"del sys.modules[{package!r}]\n"
        "class Absent:\n"
        "    def find_spec(name, *_):\n"
        f"        if name == {package!r}: raise ModuleNotFoundError(name=name)\n"
        "sys.meta_path.insert(0, Absent)\n"
        "import importlib.util; importlib.util.find_spec = lambda name: None\n"
    )
    done = without(package, absent + code, "generate", "--engine=mlx", "Hi")
    assert done.returncode != 0
    last = done.stderr.splitlines()[-1]
    assert f"{package} is not installed" in last
    assert "pip install '.[mlx]'" in last
    assert "Python 3.11 or later" in last
