"""The detector and its command."""

import io
import json
from pydoc_data.topics import topics

import numpy as np
import pytest
from scipy import stats
from transformers import AutoTokenizer

import oracle
from samplers import Batch, SamplerError, cli
from samplers.toolkit.command_line import DEFAULT_MODEL
from samplers_watermark import Detection, detect

SECRET = 8_765_432_109_876_543_210


@pytest.fixture(autouse=True)
def _secrets(monkeypatch):
    monkeypatch.setenv("SAMPLERS_WATERMARK_MAIN", str(SECRET))
    monkeypatch.setenv("SAMPLERS_WATERMARK_OTHER", "7")


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(DEFAULT_MODEL)


def written(chain, length, logits):
    batch, output = Batch(), []
    batch.add(0, chain, seed=0)
    for _ in range(length):
        output += batch.sample(logits.copy()).tolist()
        batch.extend(0, output[-1:])
    return output


@pytest.mark.parametrize("context", [1, 4, 7])
@pytest.mark.parametrize("length", [1, 60, 2000])
def test_the_p_value_is_the_gamma_tail_over_new_contexts(context, length):
    tokens, firsts = np.random.default_rng(length).integers(0, 5, length).tolist(), {}
    for at, token in enumerate(tokens):
        firsts.setdefault(tuple(([-1] * context + tokens)[at : at + context]), token)
    score = sum(-np.log1p(-oracle.keyed_numbers(SECRET, c, [t])[0]) for c, t in firsts.items())
    found = detect(tokens, "main", context=context)
    assert found.tokens_scored == len(firsts)
    assert found.p_value == pytest.approx(stats.gamma.sf(score, len(firsts)), rel=1e-9)


def test_only_the_right_key_finds_the_mark():
    marked, plain = (
        written(c, 80, np.zeros((1, 50), np.float32)) for c in ("watermark('main')", "")
    )
    assert detect(marked, "main").p_value < 1e-30
    assert detect(marked, "other").verdict == detect(plain, "main").verdict == "not marked"
    assert detect(plain[:20], "main").verdict == "too short"
    assert detect([], "main") == Detection(1.0, 0, "too short")


def test_few_unmarked_passages_of_prose_seem_marked(tokenizer):
    """The prose is that of Python's language reference, without repeated paragraphs."""
    paragraphs = dict.fromkeys(one for topic in topics.values() for one in topic.split("\n\n"))
    tokens = tokenizer.encode(" ".join(" ".join(paragraphs).split()))
    passages = np.array_split(tokens, 1000)
    assert len(passages[-1]) >= 50
    assert sum(detect(passage, "main").is_marked for passage in passages) <= 25


def run(capsys, *arguments):
    status = cli.main(["detect", *arguments])
    printed = capsys.readouterr()
    return status, printed.out + printed.err


def test_the_command_finds_the_mark_in_a_text(tokenizer, tmp_path, capsys):
    logits = np.full((1, len(tokenizer)), -np.inf, np.float32)
    logits[0, tokenizer.encode(" red green blue black white grey pink brown")] = 0
    (path := tmp_path / "text").write_text(
        tokenizer.decode(written("watermark('main')", 70, logits))
    )
    status, printed = run(capsys, "--key", "main", str(path))
    assert (status, "carries this key's watermark" in printed) == (0, True)
    assert "No watermark" in run(capsys, "--key", "other", str(path))[1]


def test_the_command_reads_ids_from_standard_input(capsys, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"[3, 4,\n5]")))
    found = json.loads(run(capsys, "--key", "main", "--ids", "--json")[1])
    expected = {"tokens_scored": 3, "verdict": "too short", "is_marked": False}
    assert found == {**expected, "p_value": detect([3, 4, 5], "main").p_value}


@pytest.mark.parametrize(("data", "message"), [(b"\xff", "not UTF-8"), (b"1 two", "token ids")])
def test_the_command_names_bad_input(tmp_path, capsys, data, message):
    (path := tmp_path / "text").write_bytes(data)
    status, printed = run(capsys, "--key", "main", "--ids", str(path))
    assert (status, message in printed) == (1, True)


def test_a_text_needs_a_tokenizer():
    with pytest.raises(SamplerError, match="needs the model's tokenizer"):
        detect("some text", "main")
