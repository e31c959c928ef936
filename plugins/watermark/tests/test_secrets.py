"""The secret stays in the environment, and only an operator names a key."""

import pickle
import struct

import numpy as np
import pytest
from prometheus_client import REGISTRY

import samplers_trace
from samplers import Batch, SamplerError, cli, parse, toolkit
from samplers.toolkit.serving import Config, Front, Refusal
from samplers_watermark import Watermark, detect

SECRET, VARIABLE = 8_765_432_109_876_543_210, "SAMPLERS_WATERMARK_MAIN"
MARK = 'watermark("main")'


@pytest.fixture(autouse=True)
def _secret(monkeypatch):
    monkeypatch.setenv(VARIABLE, str(SECRET))


def taken(body, **config):
    return Front(Config.of(config, "config"), None, {}, [2]).take(body, "/v1/completions")[1]


@pytest.mark.parametrize("value", ["", f"{SECRET}x", f"-{SECRET}", f"{SECRET}0", "9" * 5000])
def test_a_bad_secret_names_the_variable_and_not_the_value(monkeypatch, value):
    monkeypatch.setenv(VARIABLE, value)
    uses = (
        (lambda: Batch().add(0, MARK)),
        (lambda: detect([1], "main")),
        (lambda: taken({}, require=MARK)),
    )
    for use in uses:
        with pytest.raises(SamplerError, match=VARIABLE) as caught:
            use()
        assert str(SECRET) not in str(caught.value)


def test_a_secret_given_as_the_key_is_not_repeated(capsys):
    for key in SECRET, str(SECRET):
        with pytest.raises(SamplerError, match="key must be a name") as caught:
            Watermark(key)
        assert str(SECRET) not in str(caught.value)
    assert cli.main(["detect", "--key", str(SECRET)]) == 1
    assert str(SECRET) not in capsys.readouterr().err


def test_nothing_that_is_stored_or_printed_has_the_secret(tmp_path):
    chain = parse(f"log_logits() | {MARK} | log_logits() | log_sequence()")
    with samplers_trace.tracing() as trace:
        (batch := Batch()).add(0, chain)
        batch.sample(np.zeros((1, 8), np.float32))
    trace.save(tmp_path / "trace")
    shown = f"{chain} {chain!r} {[*chain]} {toolkit.compile(chain)!r}".encode()
    compiled = pickle.dumps(toolkit.compile(MARK))
    assert pickle.loads(compiled).program.steps[0].secret == SECRET
    for data in shown, compiled, pickle.dumps(chain), (tmp_path / "trace").read_bytes():
        assert b"watermark" in data
        assert str(SECRET).encode() not in data
        assert struct.pack("<Q", SECRET) not in data


def test_a_chain_is_read_without_its_secret(monkeypatch):
    monkeypatch.delenv(VARIABLE)
    assert str(pickle.loads(pickle.dumps(parse(MARK)))) == MARK


@pytest.mark.parametrize("config", [{}, {"require": MARK}, {"allow": ["watermark"]}])
@pytest.mark.parametrize("key", ["main", "unknown"])
def test_a_request_may_not_name_a_key(config, key):
    with pytest.raises(Refusal, match="Only the server's config may use watermark"):
        taken({"samplers": f'watermark("{key}")'}, **config)


@pytest.mark.parametrize(
    ("body", "before"),
    [
        ({}, ""),
        ({"temperature": 0.5}, "temperature(0.5) | "),
        ({"samplers": "top_k(3)"}, "top_k(3) | "),
        ({"samplers": "marked"}, "min_p(0.1) | "),
    ],
)
def test_a_required_mark_ends_every_chain(body, before):
    chain = taken(body, require=MARK, presets={"marked": f"min_p(0.1) | {MARK}"})
    assert str(chain) == before + MARK


@pytest.mark.parametrize(
    "body", [{"mirostat": 2}, {"samplers": "adaptive_p(0.3)"}, {"use_beam_search": True}]
)
def test_a_request_that_would_lose_the_mark_is_refused(body):
    with pytest.raises(Refusal, match=r"watermark|beam search"):
        taken(body, require=MARK)


@pytest.mark.parametrize(("body", "count"), [({}, 0), ({"temperature": 0}, 1), ({"top_k": 1}, 1)])
def test_greedy_requests_are_counted(body, count):
    before = REGISTRY.get_sample_value("samplers_unmarked_requests_total") or 0
    taken(body, require=MARK)
    assert REGISTRY.get_sample_value("samplers_unmarked_requests_total") == before + count


def test_a_default_that_would_lose_the_mark_stops_the_server():
    with pytest.raises(SamplerError, match="Leave out mirostat"):
        Config.of({"require": MARK, "default": "mirostat()"}, "config").intake()
