"""`samplers compare`: its figures, its run on a tiny model, its CSV and its page."""

import csv
import io
import json
import math
import subprocess
import sys

import numpy as np
import pytest
from scipy.special import log_softmax

from samplers import cli
from samplers_trace.compare import metrics, prompts, spreadsheet, terminal
from samplers_trace.compare.results import Comparison, Text

PROMPTS = ["the cat sat on the mat", "hi"]  # of unlike lengths, so that one is padded


def text(tokens=(1,), logprob=-1.0, kept=1, words=""):
    return Text(list(tokens), [logprob] * len(tokens), [kept] * len(tokens), words)


def about(words):
    """Return a comparison in which everything that a user or a model wrote is `words`."""
    return Comparison(words, 1, [words], [words], [[[text(words=words)] * 2]])


def read_rows(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


DIVERSITY = [
    (["abc"], None),
    (["abc", "abc"], 0),
    (["a", "b"], 1),
    (["ab", "ba"], 1),  # the same tokens, but no pair in common
    (["abc", "abd"], 2 / 4),  # ^a and ab are shared; bc and bd are not
    (["abc", "abc", "abd"], (0 + 0.5 + 0.5) / 3),
]
REPETITION = [("aaa", 0), ("aaaa", 0), ("aaaaa", 1 / 2), ("abcxabc", 0), ("abcdabcda", 2 / 6)]


@pytest.mark.parametrize(("texts", "expected"), DIVERSITY)
def test_diversity(texts, expected):
    assert metrics.diversity([text(one.encode()) for one in texts]) == pytest.approx(expected)


@pytest.mark.parametrize(("letters", "expected"), REPETITION)
def test_repetition(letters, expected):
    assert metrics.repetition(text(letters.encode())) == pytest.approx(expected)


def test_the_table_has_means_and_both_spreads():
    by_prompt = [
        [text([1], -1, 2), text([1, 2, 3], -3, 2)],
        [text([1] * 5, -2, 10), text([1] * 11, -2, 30)],
    ]
    by_prompt[0][0].has_ended = True
    shown = terminal.lines(Comparison("m", 11, ["top_k(30)"], ["p", "q"], [by_prompt]))
    # Diversity is 2/3 and 0. Repetition is 0, 0, 1/2 and 7/8. The lengths have the means 2 and 8,
    # whose deviation is √18, and the variances 2 and 18, which pool to a deviation of √10.
    assert [" ".join(line.split()) for line in shown] == [
        "m: 2 prompts × 2 seeds, at most 11 tokens each",
        "A top_k(30) (3 of 4 cut off)",
        "",
        "Diversity Repetition Length Log-probability Tokens kept",
        "A mean 0.33 0.344 5.0 -2.00 11.0",
        "sd over prompts 0.47 0.486 4.2 0.00 12.7",
        "sd over seeds - 0.188 3.2 1.00 10.0",
    ]


def test_one_prompt_and_seed_have_no_spread():
    *_, mean, prompt, seed = terminal.lines(Comparison("m", 1, ["c"], ["p"], [[[text()]]]))
    assert mean.split()[2:] == ["-", "0.000", "1.0", "-1.00", "1.0"]
    assert prompt.split()[3:] == seed.split()[3:] == ["-"] * 5


PROMPT_FILES = [
    ("p.txt", '\ufeffa\r\n\r\n "b"\u2028c\n', ["a", ' "b"\u2028c']),
    ("p.jsonl", '"a\\nb"\n\n{"prompt": "c", "id": 1}', ["a\nb", "c"]),
]


@pytest.mark.parametrize(("name", "content", "expected"), PROMPT_FILES)
def test_prompt_files(tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content.encode())
    assert prompts.read(str(tmp_path / name)) == expected


def test_prompts_on_standard_input(monkeypatch):
    _, content, expected = PROMPT_FILES[0]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content.encode())))
    assert prompts.read("-") == expected


BAD = [
    (["--prompts", "absent"], "No such file"),
    (["--prompts", "blank"], "has no prompts"),
    (["--prompts", "latin"], "Not UTF-8"),
    (["--prompts", "number.jsonl"], "line 2: Expected a JSON string"),
    (["--prompts", "half.jsonl"], "line 1: Expected a JSON string"),
    (["--chain", "min_p(7)"], "min_p(7)"),
    (["--html", "absent/page.html"], "Cannot write"),
    (["--html", "blank/page.html"], "Cannot write"),
    (["--csv", "."], "Cannot write"),
    (["--csv", "./good"], "must name different files"),
]


@pytest.mark.parametrize(("options", "message"), BAD)
def test_bad_input_is_refused_before_a_model_loads(options, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    files = {"good": b"a", "blank": b" \n", "latin": b"\xe9", "number.jsonl": b'"a"\n{"prompt": 1}'}
    for name, content in (files | {"half.jsonl": b'"\\ud800"'}).items():
        (tmp_path / name).write_bytes(content)
    usual = ["compare", "--model", ".", "--chain", "top_k(2)", "--prompts", "good"]
    assert cli.main([*usual, *options]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("option", ["--seeds", "--max-tokens", "--batch-size"])
def test_counts_are_positive(option, capsys):
    with pytest.raises(SystemExit):
        cli.main(["compare", "--chain", "top_k(2)", "--prompts", "p", option, "0"])
    assert f"{option}: must be an integer, 1 or more" in capsys.readouterr().err


def test_registering_the_command_imports_nothing_heavy():
    code = (
        "import sys, samplers_trace.plugin as p; p.register_commands(lambda *_: None);"
        "print({'torch', 'transformers', 'jinja2', 'tqdm'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


CELLS = [
    *((formula, f"'{formula}") for formula in ("=1+1", "+1", "-1", "@A1", " \n=1", "\t1")),
    ("\r=1\0", "\\u000d=1\\u0000"),
    ('a",=1\n=2', 'a",=1\n=2'),
    ("你好 🙂", "你好 🙂"),
]


@pytest.mark.parametrize(("words", "cell"), CELLS)
def test_text_stays_text_in_the_csv(tmp_path, words, cell):
    spreadsheet.write(tmp_path / "out.csv", about(words))
    rows = [
        (r["chain"], r["prompt"], r["text"], r["logprob"]) for r in read_rows(tmp_path / "out.csv")
    ]
    assert rows == [(cell, cell, cell, "-1.0")] * 2


def test_text_cannot_steer_the_terminal():
    assert "".join(terminal.lines(about("\x1b[2J\u202e"))).isprintable()


@pytest.fixture(scope="module")
def tiny():
    """The test model's NumPy form, and its tokenizer."""
    pytest.importorskip("torch")
    pytest.importorskip("transformers")
    from integration_tests.conformance import model, tokens

    return model, tokens


@pytest.fixture
def run(tiny, tmp_path):
    """Run the command on the test model, and return the rows of its CSV, or None if it failed."""
    (tmp_path / "prompts").write_text("\n".join(PROMPTS))
    usual = ["compare", "--model", str(tiny[0].write(tmp_path)), "--seeds", "2"]
    usual += ["--prompts", str(tmp_path / "prompts"), "--csv", str(tmp_path / "out.csv")]

    def run(chains, *options):
        given = [word for chain in chains for word in ("--chain", chain)]
        failed = cli.main([*usual, "--max-tokens", "8", *given, *options])
        return None if failed else read_rows(tmp_path / "out.csv")

    return run


def greedy(tiny, prompt, end):
    """Return up to 8 of the best tokens and their log-probabilities, from the NumPy model."""
    model, tokens = tiny
    start, output, logprobs = tokens.encode(f"user: {prompt}\nassistant: <think></think>"), [], []
    while len(output) < 8 and end not in output:
        row = log_softmax(model.logits(start + output)[-1])
        output.append(int(row.argmax()))
        logprobs.append(row.max())
    return output, logprobs


def test_a_run_matches_the_numpy_model_as_rows_end(tiny, run, tmp_path):
    unended = [greedy(tiny, prompt, None)[0] for prompt in PROMPTS]
    end = next(token for token in unended[1][:-1] if token not in unended[0])
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": end}))
    rows = [row for row in run(["top_k(5)", "top_k(1)"]) if row["chain"] == "top_k(1)"]
    assert [row["prompt"] for row in rows] == np.repeat(PROMPTS, 2).tolist()
    assert [row["seed"] for row in rows] == [*"0123"]
    assert [row["ended"] for row in rows] == [*"0011"]
    for row in rows:
        output, logprobs = greedy(tiny, row["prompt"], end)
        assert row["text"].lstrip("'") == tiny[1].decode([n for n in output if n != end]).lstrip(
            "'"
        )
        assert float(row["logprob"]) == pytest.approx(np.mean(logprobs), abs=1e-4)
        assert (int(row["length"]), float(row["diversity"])) == (len(output), 0)


def test_tokens_kept_are_those_that_the_draw_chose_from(tiny, run, monkeypatch):
    monkeypatch.setenv("SAMPLERS_WATERMARK_MAIN", "123456789012345678")
    kept = {"temperature(1)": tiny[1].SIZE, "top_k(3)": 3, "temperature(0)": 1}
    kept |= {"top_k(4) | mirostat(20)": 4, 'top_k(5) | watermark("main")': 5}
    assert [float(row["kept"]) for row in run(kept)] == np.repeat([*kept.values()], 4).tolist()


def test_texts_depend_on_the_seed_but_not_on_the_batch(run):
    together = [row["text"] for row in run(["top_k(9)", "temperature(2)"])]
    apart = [row["text"] for row in run(["temperature(2)"], "--batch-size", "3")]
    assert apart == together[4:]
    assert len({*apart}) == 4


def test_a_run_shows_its_progress_and_names_its_files(run, tmp_path, capsys):
    run(["top_k(2)", "when(position(3), force_end())"], "--html", str(tmp_path / "page.html"))
    out, error = capsys.readouterr()
    assert "64/64" in error  # 2 chains, 2 prompts, 2 seeds and 8 tokens, though half end early
    assert f"Wrote {tmp_path / 'page.html'}" in error
    assert "2 prompts × 2 seeds" in out
    assert (tmp_path / "page.html").read_text("utf-8").count('class="text"') == 8


def test_what_does_not_fit_the_model_is_refused(run, tmp_path, capsys):
    assert run(["top_k(2)"], "--max-tokens", "1000") is None
    assert "context holds 1024" in capsys.readouterr().err
    (tmp_path / "model.safetensors").unlink()
    assert run(["top_k(2)"]) is None
    assert "Cannot load the model" in capsys.readouterr().err
    for kind, need in ("t5", "a causal model"), ("mamba", "a model with attention"):
        (tmp_path / "config.json").write_text(json.dumps({"model_type": kind}))
        assert run(["top_k(2)"]) is None
        assert f"compare needs {need}" in capsys.readouterr().err


@pytest.fixture
def show(browser, tmp_path):
    """Open a comparison's page. A console message or a further request fails the test."""
    pytest.importorskip("jinja2")
    from samplers_trace.compare import report

    page, path, faults, requests = browser.new_page(), tmp_path / "page.html", [], []
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: requests.append(request.url))

    def show(comparison, width=1280):
        path.write_text(report.page(comparison), encoding="utf-8")
        page.set_viewport_size({"width": width, "height": 720})
        page.goto(path.as_uri())
        return page

    yield show
    page.close()
    assert (faults, requests) == ([], [path.as_uri()])


def test_the_page_plots_each_chain_and_puts_its_texts_in_a_column(show):
    same = [text([1], -0.5, words="a0"), text([1], -0.5, words="a1")]
    varied = [text([1], -1, words="b0"), text([2], -3, words="b1")]
    page = show(Comparison("m", 1, ["same", "varied"], ["p"], [[same], [varied]]))

    def centre(locator):
        box = locator.bounding_box()
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    for label, logprob, diversity in ("A", "-0.5", "0"), ("B", "-2", "1"):
        x, _ = centre(page.locator(f".x-tick:text-is('{logprob}')"))
        _, y = centre(page.locator(f".y-tick:text-is('{diversity}')"))
        assert (
            math.dist(centre(page.locator(f".point:has(:text-is('{label}')) circle")), (x, y)) < 2
        )
    a0, a1, b0 = (centre(page.get_by_text(words, exact=True)) for words in ("a0", "a1", "b0"))
    assert a0[0] == a1[0] < b0[0]
    assert a0[1] == b0[1] < a1[1]
    cell = page.locator(".figures tbody tr").last.locator("td").nth(3)
    assert cell.text_content() == "-2.00 ± - / 1.41"


def test_chains_on_one_spot_have_labels_apart(show):
    page = show(Comparison("m", 1, ["c", "d"], ["p"], [[[text(), text()]]] * 2))
    a, b = (label.bounding_box() for label in page.locator(".point text").all())
    assert abs(a["x"] - b["x"]) > a["width"] or abs(a["y"] - b["y"]) > a["height"]


def test_with_one_seed_the_page_says_why_it_has_no_plot(show):
    page = show(Comparison("m", 1, ["c"], ["p"], [[[text()]]]))
    assert "--seeds 2 or more" in page.locator("figure").inner_text()


MARKUP = '</title></svg><script>console.error(1)</script><img src=x>"&amp;{{ 7 * 7 }}<!--'
PAGE_TEXTS = [(MARKUP, MARKUP), ("\0\u202e你好\n🙂", "\\u0000\\u202e你好\n🙂"), ("w" * 300,) * 2]


@pytest.mark.parametrize(("words", "shown"), PAGE_TEXTS, ids=["markup", "controls", "long"])
def test_text_stays_text_in_the_page(show, words, shown):
    page = show(about(words), width=375)
    for place in "header bdi", ".point title", ".figures code", ".prompt", ".texts code", ".text":
        assert page.locator(place).first.text_content() == shown, place
    assert page.locator("script, img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
