"""Tracing harms nothing else: odd files, forks, warnings as errors, and what stays in memory."""

import gc
import json
import os
import subprocess
import sys
import textwrap
import warnings

import numpy as np
import pytest

import samplers
from samplers.cli import main
from samplers_trace import SequenceRecord, Trace, destinations, files, rules, tracing


def step(chain="log_sequence() | log_logits() | top_k(2) | log_logits()"):
    samplers.apply(np.zeros((1, 4), np.float32), chain, outputs=[[1]], backend="array")


@pytest.mark.parametrize("text", ["\ud800", "a\udc9b", "\x1b[2J\x07\x9b\u202e"])
def test_explain_prints_any_text_of_a_trace_as_plain_text(tmp_path, capsys, text):
    with tracing() as trace:
        step()
    trace.save(path := tmp_path / "trace.jsonl")
    content, escaped = path.read_text(), json.dumps(text)[1:-1]
    for start in '"pieces":["', '"request":"', '"after":"', '"prompt_text":"':
        content = content.replace(start, start + escaped)
    path.write_text(content)
    assert main(["explain", "--from", str(path), "--html", str(tmp_path / "page.html")]) == 0
    out, error = capsys.readouterr()
    assert ("Text: " in out, error) == (True, f"Wrote the report to {tmp_path / 'page.html'}\n")
    assert out.replace("\n", "").isprintable()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork on this system")
def test_a_child_forked_while_a_thread_traces_can_trace():
    code = """
        import logging, os, signal, threading, numpy as np, samplers

        parent, writing, forked = os.getpid(), threading.Event(), threading.Event()

        class Waiting(logging.Handler):
            def emit(self, record):
                if os.getpid() == parent:
                    writing.set()
                    forked.wait()
                else:
                    print("traced", flush=True)

        def step():
            samplers.apply(np.zeros((1, 4), np.float32), "log_logits()", backend="array")

        logging.getLogger("samplers.trace").addHandler(Waiting())
        logging.getLogger("samplers.trace").setLevel(logging.DEBUG)
        threading.Thread(target=step).start()
        writing.wait()
        if not os.fork():
            signal.alarm(60)  # so that a child that hangs does not stay
            step()
            os._exit(0)
        forked.set()
        print(os.wait()[1])
    """
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.stdout.split() == ["traced", "0"], done.stderr


def test_where_warnings_are_errors_a_failed_destination_is_still_named(tmp_path, monkeypatch):
    monkeypatch.setattr(destinations, "_failed", set())
    monkeypatch.setenv("SAMPLERS_TRACE", str(tmp_path / "absent" / "trace.jsonl"))
    with warnings.catch_warnings(record=True) as shown, tracing() as trace:
        warnings.simplefilter("error")
        step()
    [warning] = shown
    assert "Trace records are being lost" in str(warning.message)
    assert len(list(trace)) == 3


def test_the_plugin_keeps_nothing_of_a_finished_requests_chain():
    rules._known_points.clear()  # of requests that other tests still hold
    with tracing():
        step("top_k(3) | log_logits()")
    gc.collect()
    assert not rules._known_points


def test_a_files_writer_remembers_a_bounded_number_of_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_MOST_BYTES", 250_000)
    appender = files.Appender(str(tmp_path / "trace.jsonl"))
    for length in 1, 2:
        for name in "abcde":
            output = {"tokens": (7,) * length, "pieces": ("x",) * length}
            text = name * 100_000
            appender.append(
                [SequenceRecord(request=name, position=length, prompt_text=text, **output)]
            )
    assert list(appender._encoder._last) == ["d", "e"]
    trace = Trace.load(tmp_path / "trace.jsonl")
    assert [trace.sequence(name).text for name in "abcde"] == ["xx"] * 5
