"""The command line, with a stand-in for the engine."""

import importlib
import inspect
import io
import json
import os
import pydoc
import subprocess
import sys
import threading
import types
import warnings
from importlib.metadata import version
from pathlib import Path

import pytest
from pydantic import Field
from pydantic.dataclasses import dataclass

from runners import require_torch
from samplers import Dry, MinP, Sampler, TopK, hooks, parse
from samplers.chain.arguments import arguments_of
from samplers.chain.registry import known_samplers
from samplers.cli import main
from samplers.errors import EarlyEndWarning, warn
from samplers.toolkit.command_line import loading, progress

REFERENCE = Path(__file__).parents[2] / "docs" / "samplers.md"


@pytest.fixture(autouse=True)
def no_progress(monkeypatch):
    """Keep standard error the same however slow the machine is."""
    monkeypatch.setattr("samplers.toolkit.command_line.progress.FIRST_NOTICE", None)


@pytest.fixture
def use_engine(monkeypatch):
    def use(generate):
        monkeypatch.setattr(hooks, "engines", lambda: {"transformers": hooks.Engine(generate)})

    return use


@pytest.fixture
def command(capsys):
    def command(*arguments):
        try:
            status = main(arguments)
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return command


def python(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    return subprocess.run([sys.executable, *arguments], **options)


def test_generate_passes_its_options_on_and_streams(use_engine, command, capsys):
    def engine(prompt, *, write, **options):
        assert prompt == "Hi"
        assert options == {"model": "m", "chain": TopK(3) | MinP(0.1), "seed": -4, "max_tokens": 5}
        write("one")
        assert capsys.readouterr().out == "one"
        write(" two")

    use_engine(engine)
    options = ["--model", "m", "--chain", "top_k(3) | min_p(0.1)", "--seed", "-4"]
    assert command("generate", *options, "--max-tokens", "5", "Hi") == (0, " two\n", "")


def test_generate_takes_a_preset(use_engine, command, tmp_path):
    preset = tmp_path / "preset.json"
    preset.write_text('{"top_k": 3, "min_p": 0.1, "top_a": 0.5}')
    use_engine(lambda prompt, *, chain, write, **options: write(chain))
    status, out, error = command("generate", "--preset", str(preset), "--dialect", "vllm", "Hi")
    assert (status, out) == (0, "min_p(0.1) | top_k(3)\n")
    assert error.startswith(f"warning: {preset}: Left out 'top_a'")


def test_check_prints_only_the_chain_on_standard_output(command, tmp_path):
    preset = tmp_path / "Mine (1).yaml"
    preset.write_text("top_k: 3\ntemperature: 2\nseed: 1\nmin_keep: 2\ntop_q: 1\n")
    status, out, error = command("check", str(preset))
    assert (status, out) == (0, "temperature(2) | top_k(3)\n")
    warning, dialect, ignored = error.splitlines()
    assert "'top_q'. Did you mean" in warning
    assert dialect.startswith("dialect: webui (detected")
    assert ignored == "ignored: seed, min_keep, top_q"


def test_check_does_not_say_detected_when_the_form_names_the_tool(command):
    assert "dialect: llamacpp" in command("check", "llama-cli --temp 0.7")[2].splitlines()


def test_check_says_when_the_chain_is_empty(command):
    assert "the chain is empty" in command("check", "--temp", "1")[2]


def test_list_names_a_class_that_can_be_imported(command):
    for record in json.loads(command("list", "--json")[1]):
        found = getattr(importlib.import_module(record["package"]), record["class"])
        assert found.text_name == record["name"]


def test_another_spelling_of_max_tokens_gets_a_pointer(command):
    assert "--max-tokens?" in command("generate", "--max-new-tokens", "3", "Hi")[2]


def test_check_lists_the_defaults_that_the_tool_would_have_added(command):
    status, out, error = command("check", '{"top_k": 3, "min_p": 0}', "--dialect", "llamacpp")
    assert (status, out) == (0, "top_k(3)\n")
    assert "defaults that the tool would have added: top_p=0.95, temperature=0.8\n" in error


def test_check_takes_text(command):
    assert command("check", "min_p( p=.1 )") == (0, "min_p(0.1)\n", "")
    checked = command("check", '{"top_k": 3}', "--dialect", "vllm")
    assert checked == (0, "top_k(3)\n", "dialect: vllm\n")


REFUSED = [
    (["check", "absent (1).json"], 1, "No such file"),
    (["check", "."], 1, "directory"),
    (["check", "min_p"], 1, "as in min_p(0.05)"),
    (["check", "{}", "--dialect", "lamacpp"], 1, "Did you mean 'llamacpp'"),
    (["generate", "--preset", "absent", "Hi"], 1, "No such file"),
    (["generate", "--preset", "a", "--chain", "top_k(1)", "Hi"], 2, "not allowed with"),
    (["lst"], 2, "invalid choice"),
    (["list", "top_k", "x" * 1000], 2, "unrecognized"),
    (["list", "x" * 1000], 1, "Unknown sampler"),
    (["list", "min_q"], 1, "Did you mean 'min_p'"),
    (["generate", "--temperature", "0.7", "Hi"], 2, "go in --chain"),
    (["generate", "Hi", "--top-k=4"], 2, "go in --chain"),
    (["generate", "Hi", "--repeat-penalty", "1.1"], 2, "go in --chain"),
    (["generate", "Hi", "--colour"], 2, "--colour (see samplers generate --help)"),
    (["serve", "m", "--temperature", "1"], 2, "--config"),
    (["generate"], 2, "PROMPT"),
    (["generate", "\udcff"], 2, "UTF-8"),
    (["generate", "--seed", "1.5", "Hi"], 2, "--seed"),
    (["generate", "--max-tokens", "0", "Hi"], 2, "1 or more"),
    (["generate", "--max-tokens", "many", "Hi"], 2, "1 or more"),
    (["generate", "--chain", "min_q(0.1)", "Hi"], 1, "Did you mean 'min_p'"),
    (["generate", "--chain", "top_p(2)", "Hi"], 1, "p must be a number from 0 to 1"),
    (["generate", "--chain", "top_p(\n", "Hi"], 1, "samplers: "),
]


@pytest.mark.parametrize(("arguments", "expected", "message"), REFUSED)
def test_bad_input_is_one_line_and_starts_no_engine(
    use_engine, command, arguments, expected, message
):
    use_engine(lambda *args, **kwargs: pytest.fail("the engine was started"))
    status, out, error = command(*arguments)
    assert (status, out, error.count("\n")) == (expected, "", 1)
    assert message in error
    assert len(error) < 300


def test_ctrl_c(use_engine, command):
    def engine(prompt, **options):
        raise KeyboardInterrupt

    use_engine(engine)
    assert command("generate", "Hi") == (130, "", "samplers: interrupted\n")


def test_a_closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as closed:
        done = python("-m", "samplers", "list", stdout=closed)
    assert (done.returncode, done.stderr) == (141, "samplers: the output was closed\n")


def test_a_missing_engine_names_the_extra():
    done = python(
        "-c",
        "import sys; sys.modules.update(torch=None, transformers=None);"
        "from samplers.toolkit.command_line import progress; progress.FIRST_NOTICE = None;"
        "from samplers.cli import main; sys.exit(main(['generate', 'Hi']))",
    )
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "pip install '.[transformers]'" in done.stderr


def test_listing_imports_no_engine():
    done = python(
        "-c",
        "import sys, samplers_transformers; from samplers.cli import main; main(['list']);"
        "sys.exit(sorted({'numba', 'torch', 'transformers'} & set(sys.modules)) or 0)",
    )
    assert (done.returncode, done.stderr) == (0, "")


def test_a_plugin_adds_a_command(monkeypatch, command):
    def configure(parser):
        """Say a word."""
        parser.add_argument("word")
        return lambda options: print(options.word)

    monkeypatch.setattr(hooks, "commands", lambda: {"say": configure})
    assert command("say", "hello") == (0, "hello\n", "")
    assert "Say a word." in command("--help")[1]


def test_list_shows_every_sampler_with_arguments_and_meaning(command):
    status, out, _ = command("list")
    entries = out.split("\n\n")
    assert status == 0
    assert [entry.partition("(")[0] for entry in entries] == list(known_samplers())
    assert (
        "min_p(p, min_keep=1)\n"
        "  Keep the tokens that are at least `p` times as likely as the best one.\n"
        "    p         a number from 0 to 1. 0 is off.\n"
    ) in out


def test_the_reference_page_is_current(command):
    generated = REFERENCE.read_text(encoding="utf-8").partition("-->\n\n")[2]
    assert generated == command("list", "--markdown")[1], (
        "Replace what follows the comment in docs/samplers.md with `samplers list --markdown`."
    )


def test_a_command_that_fails_to_configure_stops_no_other(monkeypatch, command):
    commands = {"broken": lambda parser: 1 / 0, **hooks.commands()}
    monkeypatch.setattr(hooks, "commands", lambda: commands)
    status, out, error = command("check", "top_k(1)")
    assert (status, out) == (0, "top_k(1)\n")
    assert "`samplers broken` failed: ZeroDivisionError" in error
    assert command("broken")[0] == 1


@pytest.mark.parametrize("action", ["default", "ignore", "error"])
def test_generate_fails_if_a_grammar_ends_the_output_early(use_engine, command, action):
    def engine(prompt, *, write, **options):
        write("so far")
        warn("The lexer is full.", EarlyEndWarning)

    use_engine(engine)
    with warnings.catch_warnings():
        warnings.simplefilter(action)
        result = command("generate", "Hi")
    error = "samplers: The output ended before its grammar was met. The lexer is full.\n"
    assert result == (1, "so far\n", error)


EVIL = "\x1b[2J\x1b]0;title\x07\r\x7f\x9b\u061c\u200f\u202e\u2066\u2028"
ESCAPED = r"\u001b[2J\u001b]0;title\u0007\u000d\u007f\u009b\u061c\u200f\u202e\u2066\u2028"


def assert_plain(*texts):
    assert {c for text in texts for c in text if not c.isprintable()} <= {"\n"}


@pytest.mark.parametrize(
    "arguments",
    [
        ["check", f"regex({json.dumps('(' + EVIL)})"],
        ["check", f"json_schema({json.dumps({'type': 'string', 'format': EVIL})})"],
        ["check", json.dumps({"top_k": 1, EVIL: 1})],
        ["check", EVIL],
        ["check", f"{EVIL}.json"],
        ["check", "{}", "--dialect", EVIL],
        ["generate", "--regex", "(" + EVIL, "Hi"],
        ["generate", "--schema", EVIL, "Hi"],
        ["generate", "--engine", EVIL, "Hi"],
        ["explain", "--from", EVIL],
        ["list", EVIL],
        ["doctor", f"--{EVIL}"],
        [EVIL],
    ],
)
def test_no_message_has_a_control_or_direction_character(command, arguments):
    _, out, error = command(*arguments)
    assert error
    assert_plain(out, error)


def test_a_warning_escapes_the_name_of_a_file(command, tmp_path):
    (preset := tmp_path / "a\x1b\u202e.json").write_text('{"top_k": 3, "top_q": 1}')
    assert r"a\u001b\u202e.json" in command("check", str(preset))[2]


def test_an_escaped_chain_is_the_same_chain(command):
    text = f"ban([{json.dumps(EVIL)}])"
    out = command("check", text)[1]
    assert_plain(out)
    assert parse(out) == parse(text)


def test_generate_escapes_a_models_text_and_an_engines_complaints(use_engine, command):
    kept = "é\tسلم\n👩\u200d🔬\u00a0"

    def engine(prompt, *, write, **options):
        write(kept + EVIL)
        warn(EVIL)
        raise RuntimeError(EVIL)

    use_engine(engine)
    status, out, error = command("generate", "Hi")
    assert (status, out) == (1, kept + ESCAPED)
    assert error.startswith(f"warning: {ESCAPED}\nTraceback")
    assert error.endswith(f"RuntimeError: {ESCAPED}\n")


def test_the_version_and_help_without_arguments(command):
    assert command("--version") == (0, f"samplers {version('samplers')}\n", "")
    assert command() == command("--help")


@pytest.mark.parametrize("name", ["min_p", "min-p", "MinP"])
def test_list_shows_one_sampler_in_full(command, name):
    status, out, _ = command("list", name)
    assert (status, out.partition("\n")[0]) == (0, "min_p(p, min_keep=1)")
    assert "arXiv:2407.01082" in out
    assert "top_k" not in out


def test_list_as_json(command):
    records = json.loads(command("list", "--json")[1])
    assert [record["name"] for record in records] == list(known_samplers())
    record = json.loads(command("list", "min_p", "--json")[1])
    assert record in records
    p, min_keep = record["arguments"]
    assert (p["required"], "default" in p, min_keep["default"]) == (True, False, 1)


def test_the_reference_is_short_and_has_every_argument(command):
    text = command("list", "--markdown")[1]
    assert len(text.split()) <= 4000
    sections = dict(section.split("\n", 1) for section in text.split("### ")[1:])
    for name, sampler in known_samplers().items():
        for argument in arguments_of(sampler):
            place = sections[name] + sections["Shared arguments"]
            assert f"- `{argument.name}`: " in place
            assert argument.description in place


@pytest.mark.parametrize(
    "words",
    [
        ["--temp", "0.7", "--top-k", "40"],
        ["--temp=0.7", "--top-k=40"],
        ["--temp 0.7 --top-k 40"],
        ["--temp", "0.7", "--dialect", "llamacpp", "--top-k", "40"],
        ["--", "--temp 0.7 --top-k 40"],
    ],
)
def test_check_takes_flags(command, words):
    status, out, error = command("check", *words)
    assert (status, out) == (0, "top_k(40) | temperature(0.7)\n")
    assert "assumed" not in error


def test_check_takes_one_flag(command):
    assert command("check", "--temp=0.7")[:2] == (0, "temperature(0.7)\n")


@pytest.fixture
def pipe(monkeypatch):
    return lambda data: monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))


@pytest.mark.parametrize(
    "data", [b"top_k(3)\n", b"top_k: 3\n", b"--top-k 3\n", '{"top_k": 3}'.encode("utf-16")]
)
def test_a_preset_on_standard_input(use_engine, command, pipe, data):
    use_engine(lambda prompt, *, chain, write, **options: write(chain))
    for arguments in ["check", "-"], ["generate", "--preset", "-", "Hi"]:
        pipe(data)
        assert command(*arguments)[:2] == (0, "top_k(3)\n")


@pytest.mark.parametrize(
    ("option", "data", "expected"),
    [
        ("--choices", b"yes\r\nno\n", 'choice(["yes", "no"])'),
        ("--schema", b'{"type": "integer"}\n', 'json_schema({"type": "integer"})'),
    ],
)
def test_a_grammar_on_standard_input(use_engine, command, pipe, option, data, expected):
    use_engine(lambda prompt, *, chain, write, **options: write(chain))
    pipe(data)
    status, out, _ = command("generate", option, "-", "--chain", "top_k(3)", "Hi")
    assert (status, parse(out)) == (0, parse(f"{expected} | top_k(3)"))


def test_a_prompt_on_standard_input(use_engine, command, pipe):
    use_engine(lambda prompt, *, write, **options: write(repr(prompt)))
    pipe("é\nb\n".encode())
    assert command("generate", "-") == (0, "'é\\nb'\n", "")


@pytest.mark.parametrize(
    ("arguments", "data", "message"),
    [
        (["check", "-"], b"", "Standard input is empty"),
        (["check", "-"], b"top_p(2)", "samplers: standard input: "),
        (["generate", "-"], b"\xff", "UTF-8"),
        (["generate", "--preset", "-", "-"], b"Hi", "prompt or the preset, but not both"),
        (["generate", "--preset", "-", "--schema", "-", "Hi"], b"{}", "preset or the schema"),
        (["generate", "--choices", "-", "Hi"], b"", "should hold the list of choices.\n"),
        (["generate", "--schema", "-", "Hi"], b"\xff", "UTF-8"),
    ],
)
def test_bad_standard_input(command, pipe, arguments, data, message):
    pipe(data)
    status, out, error = command(*arguments)
    assert (status, out, error.count("\n")) == (1, "", 1)
    assert message in error


def test_a_slow_start_is_reported_once_and_only_until_the_first_text(
    use_engine, command, monkeypatch
):
    notes, noted = [], threading.Event()
    monkeypatch.setattr(progress, "FIRST_NOTICE", 0)
    monkeypatch.setattr(progress, "LATER_NOTICES", None)
    monkeypatch.setattr(progress, "print_note", lambda _, text: (notes.append(text), noted.set()))

    def engine(prompt, *, model, write, **options):
        with loading(model):
            assert noted.wait(60)
        write("text")
        assert not progress._in_use.locked()

    use_engine(engine)
    assert command("generate", "--model", "m", "Hi") == (0, "text\n", "")
    assert [note.partition(" (")[0] for note in notes] == ["starting m"]


def test_a_slow_gpu_compile_is_logged(monkeypatch):
    require_torch()
    from samplers.backends import self_check

    lines, logged = [], threading.Event()

    def warning(message, *values):
        lines.append(message % values)
        logged.set()

    monkeypatch.setattr(self_check._log, "warning", warning)
    monkeypatch.setattr(self_check, "_NOTICE_AFTER", 0)
    monkeypatch.setattr(self_check, "_compare", lambda *_: None if logged.wait(60) else "silent")
    logits = types.SimpleNamespace(dtype="float16", device="cuda:0", shape=(1, 9))
    assert self_check.find_fault(None, None, logits) is None
    assert len(lines) == 1
    assert "GPU kernels for float16 logits on cuda:0" in lines[0]


def test_help_shows_a_samplers_real_arguments():
    @dataclass(frozen=True)
    class Own(Sampler):
        a: int = Field(ge=0)
        b: float = Field(default=2, kw_only=True)
        c: tuple[int, ...] = Field(default_factory=tuple)

        def lower(self, vocabulary):
            return []

    for _ in "before pydantic builds the class", "after":
        assert str(inspect.signature(Own)) == "(a, c=Ellipsis, *, b=2)"
        assert Own(1).b == 2
    text = pydoc.render_doc(Dry, renderer=pydoc.plaintext)
    assert "Dry(multiplier, base=1.75, allowed_length=2, " in text
    assert "**kwargs" not in text
    assert "Growth for each further token." in text
    for sampler in known_samplers().values():
        names = [argument.name for argument in arguments_of(sampler)]
        assert list(inspect.signature(sampler).parameters) == names
