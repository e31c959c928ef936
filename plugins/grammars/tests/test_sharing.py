"""Requests with one grammar share nothing that could fail, and a server bounds their work."""

import re
import subprocess
import sys

import numpy as np
import pytest
from transformers import AutoTokenizer

import samplers
from integration_tests.conformance import tokens
from integration_tests.conformance.tokens import END, IDS, SIZE, encode
from samplers import Batch, SamplerError
from samplers.toolkit.serving import Intake, already_checked, starting_after
from samplers_grammars import Grammar, Regex, forced_runs, lark_text
from samplers_grammars.engines import Source, llguidance, llguidance_trial

DIGITS = sorted(IDS[digit] for digit in "0123456789")


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    tokens.write(folder)
    return AutoTokenizer.from_pretrained(folder)


def live(batch, key, size=SIZE):
    return np.flatnonzero(batch.process(np.zeros((1, size), np.float32), [key]) == 0).tolist()


def admit(text, **options):
    return Intake("min_p top_k top_p", **options).chain_for({"samplers": text}, {})


def test_a_failure_of_the_lexer_stays_with_its_request(tokenizer, monkeypatch):
    monkeypatch.setattr(llguidance, "_LEXER_STATES", 40)
    batch, rule = Batch(tokenizer), Regex("x[0-9]{9}|b[a-z]{3000}")
    batch.add("good", rule, output=encode("x1"))
    assert live(batch, "good") == DIGITS
    batch.add("bad", rule, output=encode("b" + "a" * 900))
    with pytest.warns(RuntimeWarning, match="too many states"):
        assert live(batch, "bad") == [END]
    batch.extend("good", encode("2"))
    batch.add("later", rule, output=encode("x"))
    assert live(batch, "good") == live(batch, "later") == DIGITS


@pytest.mark.parametrize("effort", [None, 1])
def test_up_to_thirty_words_run_to_their_end(effort, recwarn):
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    batch, text = Batch(tokenizer), " ".join(["international", "of", "lighthouse"] * 10)
    batch.add(0, Regex(r"(\w{1,20}\s?){1,30}", effort=effort))
    for token in [*tokenizer.encode(text), tokenizer.eos_token_id]:
        assert token in live(batch, 0, len(tokenizer))
        batch.extend(0, [token])
    assert not recwarn


def test_an_interrupted_step_can_be_repeated(tokenizer):
    capitals = sorted(token for text, token in IDS.items() if re.fullmatch("[A-Z]", text))
    for target in range(150):
        batch, calls = Batch(tokenizer), iter(range(10**6))
        batch.add(0, Regex("[0-9]-[A-Z]"))
        live(batch, 0)
        batch.extend(0, encode("1-"))

        def interrupt(*_, target=target, calls=calls):
            if next(calls) == target:
                raise KeyboardInterrupt

        logits = np.zeros((1, SIZE), np.float32)
        try:
            sys.settrace(interrupt)
            batch.process(logits)
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(None)
        assert live(batch, 0) == capitals


@pytest.mark.parametrize(
    "settings", [{"samplers": 'regex("[0-9]+y")'}, {"samplers": 'choice(["p", "q"])'}]
)
@pytest.mark.parametrize(
    "fault", [OSError(24, "Too many open files"), subprocess.TimeoutExpired("", 1)]
)
def test_a_passing_failure_of_the_child_is_not_remembered(settings, fault, monkeypatch):
    def fail(*_, **__):
        raise fault

    intake = Intake("min_p top_k top_p")
    settings = {"samplers": settings["samplers"].replace('"', f'"{type(fault).__name__}', 1)}
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "run", fail)
        with pytest.raises(SamplerError, match="Try again"):
            intake.chain_for(settings, {})
    assert intake.chain_for(settings, {}).has_grammar


def test_a_worker_starts_no_child(tokenizer, monkeypatch):
    monkeypatch.delattr(llguidance_trial, "compile_in_child")
    with already_checked():
        chain = samplers.parse('regex("unseen[0-9]", effort=1)')
    batch = Batch(tokenizer)
    batch.add(0, starting_after(chain, "!"), output=encode("!unseen"))
    assert live(batch, 0) == DIGITS


def test_a_servers_max_cost_sets_the_effort():
    assert str(admit('regex("a")')) == 'regex("a", effort=1)'
    assert str(admit('regex("a")', max_cost=350)) == 'regex("a", effort=3)'
    assert str(admit("own", presets={"own": 'regex("a")'})) == 'regex("a")'
    with pytest.raises(SamplerError, match="effort of at most 1; got 2"):
        admit('regex("a", effort=2)')


def test_the_effort_bounds_the_time_to_compile(monkeypatch):
    monkeypatch.setattr(llguidance_trial, "compile_in_child", lambda *_: ("", None, 0.03))
    with pytest.raises(SamplerError, match="takes 30 ms to compile, and effort=1 allows 25"):
        admit('regex("slow")')
    assert admit('regex("slow")', max_cost=200).has_grammar


def test_the_effort_bounds_the_items_of_a_step(tokenizer, monkeypatch):
    monkeypatch.setattr(llguidance, "_AMBIGUOUS_ITEMS", 50)
    batch, text = Batch(tokenizer), 'start: e\ne: e e | e e e | "a"'
    for effort in 1, 20:
        batch.add(effort, Grammar(text, effort=effort), output=encode("a" * 20))
    assert live(batch, 20) == [END, IDS["a"]]
    with pytest.warns(RuntimeWarning, match="Too many items"):
        assert live(batch, 1) == [END]


@pytest.mark.parametrize(
    ("rules", "is_ambiguous"),
    [
        ('e: e "+" e | "1"', True),
        ('e: "1" | "" e e // both', True),
        ('e: t t | "|"\nt: e', True),
        ('e: e "+" t | t\nt: "(" e ")" | "-" t | /[0-9|]+/', False),
    ],
)
def test_which_grammars_are_plainly_ambiguous(rules, is_ambiguous):
    assert lark_text.is_plainly_ambiguous(f"start: e\n{rules}") == is_ambiguous


@pytest.mark.parametrize(
    ("pattern", "is_vast"),
    [
        ("ba{100000}", True),
        ("((ab){200}c){200}", True),
        (r"\d{4}-\d{2}-\d{2}T\d{2}:\d{2}:\d{2}\.\d{3}\x{99999}[{99999}]a{1,99999}", False),
    ],
)
def test_which_patterns_may_force_a_vast_run(pattern, is_vast):
    assert forced_runs.may_be_vast(Source("regex", pattern)) == is_vast
