"""Where records go, when they go nowhere, and what a failure costs."""

import json
import logging
import os
import sys
import threading
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import samplers
from integration_tests.conformance import tokens
from samplers import SamplerError
from samplers.toolkit import ranks
from samplers_trace import Candidate, LogitsRecord, SequenceRecord, Trace, destinations, tracing

CHAIN = "log_sequence() | log_logits(2) | top_k(1) | log_logits(2)"


@pytest.fixture(autouse=True)
def fresh_process(monkeypatch):
    monkeypatch.setattr(destinations, "_failed", set())
    monkeypatch.setattr(ranks, "_declared", None)
    destinations._appender.cache_clear()
    monkeypatch.delenv("SAMPLERS_TRACE", raising=False)


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("SAMPLERS_TRACE", str(tmp_path / "trace.jsonl"))
    return tmp_path / "trace.jsonl"


@pytest.fixture
def logger():
    logger = logging.getLogger("samplers.trace")
    logger.setLevel(logging.DEBUG)
    yield logger
    logger.setLevel(logging.NOTSET)
    logger.handlers.clear()


def generate(text, tokenizer=None, name="r", between=lambda position: None):
    """A model that writes `text`. Returns what was drawn."""
    tokenizer, drawn = tokenizer or tokens._core(), []
    batch = samplers.Batch(tokenizer, "array")
    batch.add(0, CHAIN, prompt=tokenizer.encode("Hi").ids, name=name)
    for token in tokenizer.encode(text).ids:
        between(len(drawn))
        drawn += batch.sample(5 * np.eye(1, tokenizer.get_vocab_size(), token)).tolist()
        batch.extend(0, drawn[-1:])
    return tokenizer.decode(drawn)


def test_nothing_is_recorded_outside_the_block_or_above_debug(caplog):
    caplog.set_level(logging.INFO)
    with tracing() as trace:
        pass
    generate("abc")
    assert (list(trace), caplog.records) == ([], [])


def test_blocks_nest_and_see_other_threads():
    with tracing() as outer:
        generate("a", name="first")
        with tracing() as inner:
            thread = threading.Thread(target=generate, args=["a"])
            thread.start()
            thread.join()
    assert (outer.requests, inner.requests) == (["first", "r"], ["r"])


def test_log_lines_have_no_control_characters(logger, caplog):
    generate("a\x1b[2J\r\n\x9b\u202e.", name="\n")
    assert all(message.isprintable() for message in caplog.messages)
    assert caplog.messages[-3].endswith(r"text 'a\x1b[2J\r\n\x9b\u202e'")
    assert caplog.messages[-1].endswith("after 'top_k(1)': 1 alive, entropy 0; '.' 1")
    assert caplog.records[-1].trace.top == (Candidate(tokens.IDS["."], ".", 1),)


def test_a_file_holds_what_memory_holds_and_is_private(path):
    with tracing() as trace:
        generate("naïve 🙂 text")
        generate("other", name="s")
    assert list(Trace.load(path)) == list(trace)
    assert trace.sequence("r").text == "naïve 🙂 tex"
    assert path.stat().st_mode & 0o777 == 0o600
    trace.save(path)
    assert list(Trace.load(path)) == list(trace)


def test_a_file_grows_in_step_with_the_output(path):
    generate("x" * 300)
    lines = [line for line in path.read_text().splitlines() if '"sequence"' in line]
    assert len(lines[-1]) < len(lines[1]) + 20


def test_a_file_that_is_cut_off_anywhere_opens(path):
    generate("abc")
    data, whole = path.read_bytes(), Trace.load(path)
    for length in range(len(data)):
        path.write_bytes(data[:length])
        trace = Trace.load(path)
        complete = data[: length + 1].splitlines(keepends=True)
        logits = [line for line in complete if line.endswith(b"\n") and b'"logits"' in line]
        found = [record for record in trace if isinstance(record, LogitsRecord)]
        assert found == list(whole)[: len(logits)]
        assert trace.skipped == (length > 0 and b"\n" not in data[length - 1 : length + 1])


@pytest.mark.parametrize("keeps", [None, 0, 30], ids=["deleted", "emptied", "cut off"])
def test_a_file_may_be_cleared_while_it_is_written(path, keeps):
    def clear(position):
        if position == 3:
            path.unlink() if keeps is None else os.truncate(path, keeps)

    generate("abcdef", between=clear)
    trace = Trace.load(path)
    assert (trace.sequence("r").text, list(trace.logits("r"))) == ("abcde", [3, 4, 5])


@pytest.mark.parametrize("target", ["/dev/full", "missing/trace.jsonl", "."])
def test_a_file_that_fails_costs_one_warning(target, monkeypatch, tmp_path):
    if target == "/dev/full" and not Path(target).exists():
        pytest.skip("this system has no /dev/full")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SAMPLERS_TRACE", target)
    with tracing() as trace, pytest.warns(RuntimeWarning, match="SAMPLERS_TRACE") as caught:
        assert generate("abc") == "abc"
    assert len(caught) == 1
    assert trace.sequence("r").text == "ab"


class Raising(logging.Handler):
    def emit(self, record):
        raise OSError("no space")


class FullStream:
    def write(self, text):
        raise OSError("no space")


def test_a_handler_that_raises_costs_one_warning(logger, capsys, path):
    logger.addHandler(Raising())
    with pytest.warns(RuntimeWarning, match="handler.*no space") as caught:
        assert generate("abc") == "abc"
    assert (len(caught), capsys.readouterr().err) == (1, "")
    assert Trace.load(path).sequence("r").text == "ab"


def test_a_handler_that_reports_its_own_faults_is_left_to_do_so(logger, path):
    handler, faults = logging.StreamHandler(FullStream()), []
    handler.handleError = faults.append
    logger.addHandler(handler)
    assert generate("abc") == "abc"
    assert {record.name for record in faults} == {"samplers.trace"}
    assert Trace.load(path).sequence("r").text == "ab"


def test_a_handler_that_also_gets_the_warnings_costs_no_generation(logger, monkeypatch):
    logger.addHandler(Raising())
    monkeypatch.setattr(warnings, "showwarning", lambda *_: logger.warning("as captured"))
    assert generate("abc") == "abc"


def test_a_filter_that_makes_errors_of_warnings_costs_no_generation(logger):
    logger.addHandler(Raising())
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert generate("abc") == "abc"


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("told_by", ["MPI", "torch", "adapter"])
def test_only_the_first_rank_writes(told_by, rank, path, logger, caplog, monkeypatch):
    if told_by == "MPI":
        monkeypatch.setenv("OMPI_COMM_WORLD_RANK", str(rank))
    elif told_by == "torch":
        group = SimpleNamespace(get_rank=lambda: rank)
        group.is_available = group.is_initialized = lambda: True
        monkeypatch.setitem(sys.modules, "torch.distributed", group)
    else:
        ranks.declare_first(rank == 0)
    with tracing() as trace:
        generate("a")
    assert (path.exists(), bool(caplog.records), trace.requests) == (rank == 0, rank == 0, ["r"])


def byte_level():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    vocab = {text: token for token, text in enumerate([*alphabet, "Ġâ"])}
    tokenizer = Tokenizer(models.BPE(vocab, [("Ġ", "â")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


@pytest.mark.parametrize(
    ("tokenizer", "pieces"),
    [
        (tokens._core(), (" ", "<0xE2>", "<0x82>", "<0xAC>")),
        (byte_level(), (" <0xE2>", "<0x82>", "<0xAC>")),
    ],
    ids=["byte fallback", "byte level"],
)
def test_parts_of_a_character_are_readable(tokenizer, pieces):
    with tracing() as trace:
        generate(" €.", tokenizer)
    assert (trace.sequence("r").pieces, trace.sequence("r").text) == (pieces, " €")


def test_format_1_opens():
    """This file is never to be changed: it stands for those that users have stored."""
    trace = Trace.load(Path(__file__).with_name("format-1.jsonl"))
    top, others = (Candidate(5, "a", 1.0),), (Candidate(6, "<0xC3>", None),)
    assert list(trace) == [
        LogitsRecord(
            **{"request": "r", "position": 1, "point": 0, "after": "top_k(1)", "ends_chain": True},
            **{"alive": 1, "entropy": 0, "dropped": 2, "removed_mass": 0.25, "moved_mass": 0.25},
            top=top,
            others=others,
        ),
        SequenceRecord(
            **{"request": "r", "position": 2, "tokens": (5, 7), "pieces": ("a", "b"), "drafts": 0},
            **{"prompt": (1, 4), "prompt_text": "<s>Hi", "end_tokens": (2,)},
            chain="log_sequence() | top_k(1) | log_logits(top=1)",
        ),
    ]
    assert [record.time for record in trace] == [1798227000.5, 1798227000.75]


def test_a_lost_line_costs_its_own_token(path):
    generate("abcdef")
    lines = path.read_text().splitlines()
    path.write_text("\n".join(lines[:6] + lines[7:]))
    trace = Trace.load(path)
    assert (trace.sequence("r").text, list(trace.logits("r"))) == ("a\ufffdcde", [*range(6)])
    path.write_text("\n".join(lines[-3:]))
    assert Trace.load(path).sequence("r").tokens == (-1, -1, -1, -1, tokens.IDS["e"])


def test_a_file_that_another_process_has_begun_anew_gets_whole_sequences(path):
    def replace(position):
        if position == 3:
            path.write_text('{"format":1,"kind":"of a later release"}\n' * 999)

    generate("abcdef", between=replace)
    trace = Trace.load(path)
    assert (trace.sequence("r").text, trace.sequence("r").prompt_text) == ("abcde", "Hi")
    assert trace.skipped == 0


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="this system has no named pipes")
def test_a_pipe_that_nobody_reads_costs_only_records(path):
    os.mkfifo(path)
    with open(path, "r+b", buffering=0), pytest.warns(RuntimeWarning, match="being lost"):
        assert generate("x" * 200) == "x" * 200


@pytest.mark.parametrize(
    "damage",
    [
        {"alive": "many"},
        {"entropy": float("nan")},
        {"top": [[1, "a"]]},
        {"kind": "sequence", "tokens": [1, 2], "pieces": ["a", "b"]},
        {"kind": "sequence", "tokens": [], "pieces": [], "position": 10**12},
        {"format": "1"},
    ],
    ids=str,
)
def test_a_damaged_line_is_skipped(path, damage):
    generate("ab")
    *sound, last = path.read_text().splitlines()
    path.write_text("\n".join([json.dumps(json.loads(last) | damage), *sound, "[]"]))
    trace = Trace.load(path)
    assert (trace.skipped, list(map(len, trace.logits("r").values()))) == (2, [2, 1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format":2,"kind":"new"}', "format 2.*Upgrade"),
        ('{"temperature": 1}', "not a trace file"),
        ("\xff\n[" * 9, "not a trace file"),
    ],
)
def test_files_that_are_refused(path, text, message):
    path.write_text(text, "latin-1")
    with pytest.raises(SamplerError, match=message):
        Trace.load(path)


def test_an_unknown_request_is_named():
    with pytest.raises(SamplerError, match="no request 'x'"):
        Trace().logits("x")
