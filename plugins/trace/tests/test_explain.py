"""`samplers explain` in the terminal."""

import numpy as np
import pytest

import samplers
from integration_tests.conformance import languages, model, tokens
from samplers.cli import main
from samplers_trace import Trace, tracing

A, B, C = (tokens.IDS[letter] for letter in "abc")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return str(model.write(tmp_path_factory.mktemp("model")))


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        captured = capsys.readouterr()
        return captured.err if status else captured.out

    return run


@pytest.fixture
def shown(run, tmp_path):
    """The lines for a saved trace of an engine that gives these tokens, whatever the chain says."""

    def shown(chain, output, drafts=(), name="r"):
        row = np.full((1, tokens.SIZE), -np.inf, np.float32)
        row[0, [A, B, C]] = np.log([0.5, 0.3, 0.2])
        batch = samplers.Batch(tokens._core())
        batch.add(0, chain, end_tokens=[tokens.END], name=name, seed=0)
        with tracing() as trace:
            for token in output:
                batch.process(row.copy())
                batch.extend(0, [token])
            batch.process(row.copy(), drafts=[drafts])
        trace.save(tmp_path / "saved")
        text = run("explain", "--from", tmp_path / "saved")
        return text.split("\n")

    return shown


def words(lines):
    return [" ".join(line.split()) for line in lines]


def test_each_token_and_the_summary(shown):
    steps = ["top_k(2)", 'logit_bias({"a": -1.0986123})', "min_p(0.01)"]
    chain = "log_sequence() | log_logits() | " + "".join(f"{s} | log_logits() | " for s in steps)
    lines = words(shown(chain[:-3], [B, tokens.END]))
    assert lines[1:8] == [
        "Text: 'b</s>'",
        "",
        "0 'b' won with 64.3% (rank 1); the model gave it 30% (rank 2)",
        "the model 3 alive entropy 1.03; leading 'a' 50%, 'b' 30%, 'c' 20%",
        "top_k(2) 2 alive removed 20%; dropped 'c' 20%",
        f"{steps[1]} 2 alive moved 26.8%; demoted 'a' 62.5% -> 35.7%",
        "min_p(0.01) 2 alive no change",
    ]
    assert lines[-5:-1] == [
        "top_k(2) 2 of 2 0 2.0 20% 20%",
        f"{steps[1]} 2 of 2 2 2.0 0% 26.8%",
        "min_p(0.01) 0 of 2 0 2.0 0% 0%",
        "min_p(0.01) never changed anything.",
    ]


@pytest.mark.parametrize(
    ("chain", "expected"),
    [
        ("log_logits()", "0 (the trace does not say which token won)"),
        ("log_sequence()", "0 'a' (no record of the logits)"),
        (
            "log_sequence() | log_logits() | top_k(1)",
            "0 'a' won with 50% (rank 1) at the last logger",
        ),
        ("log_sequence() | top_k(1) | log_logits()", "top_k(1) 1 alive removed 50%; dropped 2"),
    ],
)
def test_a_trace_with_few_loggers(shown, chain, expected):
    assert expected in words(shown(chain, [A]))


def test_padding_and_drafts_are_left_out(shown):
    assert shown("log_sequence()", [A, tokens.END, tokens.PAD, tokens.PAD])[1] == "Text: 'a</s>'"
    assert shown("log_sequence()", [A, tokens.END, B, C])[1] == "Text: 'a</s>bc'"
    assert shown("log_sequence()", [A], drafts=[B, C])[1] == "Text: 'a'"


def test_control_characters_are_escaped(shown):
    chain = 'log_sequence() | ban(["\\u001b\\u009b\\u202e"]) | log_logits()'
    lines = shown(chain, tokens.encode("\x1b[2J\r\x9bé"), name="\x07\n")
    assert all(map(str.isprintable, lines))
    assert lines[1] == r"Text: '\x1b[2J\r\x9bé'"
    assert any("'<0xC3>' won" in line for line in lines)


@pytest.mark.parametrize("engine", ["transformers", "mlx"])
def test_it_explains_the_text_that_generate_writes(run, folder, tmp_path, engine):
    pytest.importorskip({"mlx": "mlx_lm"}.get(engine, engine))
    options = "--model", folder, "--engine", engine, "--seed", 4, "--max-tokens", 9
    options += "--chain", "log_logits(1) | temperature(3) | top_k(100)", "--regex", "[a-z]{20}", "x"
    text = run("generate", *options).strip()
    told = run("explain", "--trace", tmp_path / "saved", *options)
    assert told.startswith(
        'Request 1-seed4: regex("[a-z]{20}") | temperature(3) | top_k(100)\nPrompt: '
    )
    assert f"\nText: {text!r}\n" in told
    assert told.count(" won with ") == 9
    assert "not recorded" not in told
    assert told.endswith("top_k(100) never changed anything.\n")
    assert run("explain", "--from", tmp_path / "saved") == told


def test_forced_tokens_have_the_models_own_logits(run, folder, tmp_path):
    options = "--chain", f"{languages.CHOICE}", "--trace", tmp_path / "saved"
    run("explain", "--model", folder, *options, "x")
    trace = Trace.load(tmp_path / "saved")
    [request] = trace.requests
    sequence = trace.sequence(request)
    rows = model.logits([*sequence.prompt, *sequence.tokens])[len(sequence.prompt) - 1 : -1]
    assert [step[0].top[0].token for step in trace.logits(request).values()] == [*rows.argmax(1)]
    assert sequence.tokens[-1] == tokens.END


def test_two_chains_share_a_seed_and_can_be_shown_apart(run, folder, tmp_path):
    chains = "--chain", "temperature(2)", "--chain", "temperature(2) | top_k(9999)"
    run("explain", "--model", folder, "--max-tokens", 6, *chains, "--trace", tmp_path / "t", "x")
    trace = Trace.load(tmp_path / "t")
    first, second = trace.requests
    assert trace.sequence(first).tokens == trace.sequence(second).tokens
    told = run("explain", "--from", tmp_path / "t", "--request", second, "--trace", tmp_path / "u")
    assert Trace.load(tmp_path / "u").requests == [second]
    assert (told.count("Request "), "top_k(9999) never" in told) == (1, True)
    assert "no request" in run("explain", "--from", tmp_path / "t", "--request", "z", status=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "needs a PROMPT"),
        (["--from", "empty", "x"], "cannot take a PROMPT"),
        (["--from", "empty", "--seed", "1"], "cannot take --seed"),
        (["--from", "empty", "--max-tokens", "1"], "cannot take --max-tokens"),
        (["--from", "empty"], "has no records"),
        (["--from", "missing"], "No such file"),
        (["--from", "empty", "--html", "empty"], "different files"),
        (["--request", "r", "x"], "needs --from"),
        ([*["--chain", ""] * 3, "x"], "once, or twice"),
        (["--chain", "", "--chain", "min_p(2)", "x"], "min_p"),
        (["--chain", " | ".join(["top_k(9)"] * 32), "x"], "at most 31 samplers"),
        (["--html", "missing/report.html", "x"], "Cannot write"),
        (["--trace", ".", "x"], "Cannot write"),
    ],
)
def test_refusals_come_before_the_model(run, arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").touch()
    model = [] if "--from" in arguments else ["--model", "no/such/model"]
    assert message in run("explain", *model, *arguments, status=1)


def test_the_branch_that_ran_and_the_tokens_that_were_forced(shown):
    steps = ["when(position(1), top_k(2))", 'when(position(2, 3), force("b"))']
    chain = "log_sequence() | log_logits() | " + "".join(f"{s} | log_logits() | " for s in steps)
    lines = words(shown(chain[:-3], [A, A, B]))
    ran = [line.split(" alive ")[1].split(";")[0] for line in lines if " alive ran " in line]
    assert ran[:6] == [
        *("ran otherwise", "ran otherwise"),
        *("ran then", "ran otherwise"),
        *("ran then", "ran then, forced"),
    ]
    assert [line[:16] for line in lines if "was forced" in line] == ["2 'b' was forced"]


def test_it_says_where_it_wrote_and_saves_a_seed_of_0(folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    options = ["--model", folder, "--seed", "0", "--max-tokens", "2", "--html", "r", "--trace", "t"]
    assert main(["explain", *options, "x"]) == 0
    assert capsys.readouterr().err.splitlines()[-2:] == [
        f"Wrote the trace to {tmp_path / 't'}",
        f"Wrote the report to {tmp_path / 'r'}",
    ]
    sequence = Trace.load("t").sequence("1-seed0")
    assert (sequence.model, sequence.seed) == (folder, 0)
