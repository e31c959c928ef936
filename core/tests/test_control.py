"""Conditions, forcing and the thinking budget, with results worked out by hand."""

import pickle

import numpy as np
import pytest
from pydantic.dataclasses import dataclass

import samplers
from integration_tests.conformance import tokens
from samplers import SamplerError, Thinking, TopK, TopP, When, parse, primitives
from samplers.toolkit.serving import Intake, with_markers


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    from transformers import AutoTokenizer

    tokens.write(folder := tmp_path_factory.mktemp("tokenizer"))
    return AutoTokenizer.from_pretrained(folder)


def written(runner, tokenizer, chain, prompt, script):
    """The output of a model that wants to write `script`, and goes on with it after any detour."""
    batch = runner.batch(
        f"{chain} | temperature(0)", tokenizer=tokenizer, prompt=tokens.encode(prompt)
    )
    wanted, output = [*tokens.encode(script), tokens.END], []
    while tokens.END not in output and len(output) < 60:
        [token] = batch.sample(runner.logits([np.eye(tokens.SIZE)[wanted[0]] * 9])).tolist()
        batch.extend_all([token])
        output.append(token)
        wanted = wanted[token == wanted[0] :]
    return tokens.decode(output)


TOOLS = 'thinking_budget(3, close=["</think>", "<tool_call>"])'


@pytest.mark.parametrize(
    ("chain", "prompt", "script", "expected"),
    [
        ("thinking_budget(3)", "Q<think>a", "bcde", "bc</think>de"),
        ("thinking_budget(2)", "Q", "x<think>abcd", "x<think>ab</think>cd"),
        ("thinking_budget(2)", "<think>", "abc<think>def", "ab</think>c<think>de</think>f"),
        ("thinking_budget(1)", "<think>a</think>", "abc", "abc"),
        ('thinking_budget(0, "Stop.")', "<think>", "ab", "Stop.</think>ab"),
        ('thinking_budget(2, open=["[T]"], close=["[/T]"])', "[", "T]abc[T", "T]ab[/T]c[T"),
        (TOOLS, "<think>", "a<tool_call>bcdef", "a<tool_call>bcdef"),
        ("thinking_budget(2)", "<think>", "a😀b", "a😀</think>b"),
        ("thinking_budget(1)", "<think>", "éé", "é</think>é"),
        ('thinking_budget(1) | regex("yes", after="</think>")', "<think>", "abc", "a</think>yes"),
        ('force("x") | regex("ab")', "", "", "ab"),
        ('when(position(1, 2), force("xyz"))', "", "ab", "axyzb"),
        ('when(position(stop=1), force("x")) | when(position(stop=1), force("y"))', "", "a", "xa"),
        ("stop_loops(3, 3, min_span=0)", "abababab", "xabababab", "xababab"),
        (
            'when([thinking(), looping(min_span=4)], force("</think>"))',
            "<think>",
            "a" * 9,
            "aaaa</think>aaaaa",
        ),
        ("thinking_budget(9, soft=2, slope=4)", "<think>", "abcdef", "abcd</think>ef"),
    ],
    ids=[
        *("the prompt opens", "the model opens", "a second block", "a closed block", "a message"),
        *("long markers", "a tool call", "in an emoji", "in a letter", "a grammar follows"),
        *(
            "a grammar wins",
            "a text is finished",
            "the leftmost wins",
            "a loop",
            "a looping thought",
        ),
        "a slope",
    ],
)
def test_the_text(runner, tokenizer, chain, prompt, script, expected):
    assert written(runner, tokenizer, chain, prompt, script) == expected


def test_a_slope_lets_a_long_closer_finish(runner, tokenizer):
    chain = 'thinking_budget(None, slope=4, open=["["], close=["]!"])'
    assert written(runner, tokenizer, chain, "[", "ab!c") == "ab]!c"


def test_a_phrase_gains_once_after_a_space(runner, tokenizer):
    row = runner.row(
        parse('phrase_bias({"7": 5})'),
        np.zeros(tokens.SIZE),
        tokenizer=tokenizer,
        output=tokens.encode("is "),
    )
    assert row[tokens.IDS["7"]] == 5


def test_a_minimum_bans_the_closer_and_the_end(runner, tokenizer):
    row, opened = np.zeros(tokens.SIZE), tokens.encode("<think>a")
    for output, dropped in ([], {tokens.END, tokens.IDS["</think>"]}), ([9], set()):
        kept = runner.kept(
            "thinking_budget(9, minimum=2)", row, tokenizer=tokenizer, prompt=opened, output=output
        )
        assert set(range(tokens.SIZE)) - set(kept) == dropped


def test_a_marker_that_is_taken_back_no_longer_counts(runner):
    batch = runner.batch("when(inside([[1]], [[2]]), top_k(1))", prompt=[1, *[0] * 99])

    def is_inside():
        return batch.process(runner.logits([[3, 2, 1]])).tolist()[0][1] == -np.inf

    batch.extend(0, [0, 2, 0])
    assert not is_inside()
    batch.rewind(0, 1)
    batch.extend(0, [0, 0, 0])
    assert is_inside()
    batch.remove(0)
    batch.add(0, "when(inside([[1]], [[2]]), top_k(1))", prompt=[0] * 200)
    assert not is_inside()


@pytest.mark.parametrize(
    "text",
    [
        "thinking_budget(9) | when(thinking(), top_k(9), otherwise=top_p(0.8) | temperature(0.7))",
        'when([thinking(), looping()], force("\\n</think>"))',
        "when(position(stop=1), None, ban([[220]]))",
    ],
)
def test_nested_text_comes_back(text):
    chain = parse(text)
    assert parse(str(chain)) == chain == pickle.loads(pickle.dumps(chain))


def test_python_and_text_agree():
    built = When(Thinking(), TopP(0.8) | TopK(3))
    assert parse("when(thinking(), top_p(0.8) | top_k(3))") == samplers.Chain(built)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("thinking()", "thinking.* is a condition"),
        ("when(thinking(), looping())", "looping.* is a condition"),
        ("when(top_k(1), top_k(2))", "got the sampler top_k"),
        ("when([], top_k(2))", "must be a condition"),
        ("when(thinking(), mirostat())", "mirostat, which has memory"),
        ('when(thinking(), regex("a"))', "regex, which is a grammar"),
        ("when(thinking(), when(looping(), top_k(1)))", "when, which is conditional"),
        (f"when(thinking(), {' | '.join(['top_k(1)'] * 64)})", "at most 64 samplers"),
        ("top_k(thinking())", "top_k"),
    ],
    ids=lambda text: text[:40],
)
def test_what_does_not_fit_is_refused_by_name(text, message):
    with pytest.raises(SamplerError, match=message):
        parse(text)


def test_a_server_counts_what_is_nested():
    with pytest.raises(SamplerError, match="use xtc"):
        Intake("top_k top_p min_p", forbid=["xtc"]).admit(
            {"samplers": "when(thinking(), xtc(1))"}, {}
        )
    costly = f"when(thinking(), None, {' | '.join(['dry(0.8)'] * 9)})"
    with pytest.raises(SamplerError, match="too costly"):
        Intake("top_k top_p min_p").admit({"samplers": costly}, {})


def test_a_parsers_markers_replace_only_the_defaults():
    given = 'thinking_budget(9) | thinking_budget(9, open=["a"]) | when(thinking(2), top_k(1))'
    assert with_markers(parse(given), ("[T]", "[/T]")) == parse(
        'thinking_budget(9, open=["[T]"], close=["[/T]"]) | '
        'thinking_budget(9, open=["a"], close=["[/T]"]) | '
        'when(inside(["[T]"], ["[/T]"], 2), top_k(1))'
    )


@dataclass(frozen=True)
class Late(samplers.Condition):
    def lower(self, vocabulary):
        return [primitives.Age(least=2)]


def test_a_plugin_adds_a_condition(runner):
    chain = When(Late(), TopK(1))
    assert [runner.kept(chain, [1, 2], output=[0] * n) for n in (1, 2)] == [[0, 1], [1]]
