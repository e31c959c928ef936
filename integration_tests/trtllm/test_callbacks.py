"""The map and the batched callback, under the conditions that the conformance suite leaves out."""

import json
import warnings

import jsonschema
import pytest
import torch

from integration_tests.conformance import cases, checks, tokens
from integration_tests.conformance.driver import Reply, Request
from integration_tests.trtllm import double, routes
from integration_tests.trtllm.double import executor as trtllm
from samplers_grammars import JsonSchema
from samplers_trtllm import BatchedPostProcessor, logits_post_processor_map

PROMPT = tokens.encode(cases.LOOP)
PENALTY = 'frequency_penalty(0.7, scope="all")'


@pytest.fixture(params=["map", "batched"])
def run(request, folder, tokenizer):
    """Runs requests on an engine that is left greedy, and gives the double's record of each."""

    def run(chain, count=1, steps=6, beams=1, prompt=PROMPT, ours=None, **conditions):
        if request.param == "map":
            hooks = {"callbacks": logits_post_processor_map({"a": chain}, tokenizer, **ours or {})}
        else:
            hooks = {"batched": BatchedPostProcessor(chain, tokenizer, **ours or {})}
        name = "a" if request.param == "map" else "batched"
        sent = trtllm.Request(prompt, steps, trtllm.SamplingConfig(beams), tokens.END, name)
        with double.installed(**conditions) as rig:
            routes.execute(folder, [sent] * count, **hooks)
        return rig.sequences

    return run


def live(row):
    return row.isfinite().nonzero().flatten().tolist()


def penalised(raw, history):
    counts = torch.tensor(history).bincount(minlength=len(raw))[: len(raw)]
    return raw - 0.7 * counts


def test_a_chain_that_truncates_draws_for_the_greedy_engine(run):
    ranks = []
    for sequence in run("top_k(3)", count=8):
        for raw, row, token in zip(sequence.raw, sequence.rows, sequence.output, strict=True):
            assert live(row) == [token]
            ranks.append(int((raw > raw[token]).sum()))
    assert set(ranks) == {0, 1, 2}


def test_a_chain_of_edits_leaves_the_draw_to_the_engine(run):
    [sequence] = run(PENALTY)
    for step, (raw, row) in enumerate(zip(sequence.raw, sequence.rows, strict=True)):
        torch.testing.assert_close(row, penalised(raw, PROMPT + sequence.output[:step]))


def test_a_requests_seed_is_the_seed_plus_its_id(run):
    first, second = run("temperature(3)", count=2, ours={"seed": 10})
    [alone] = run("temperature(3)", ours={"seed": 11})
    assert first.output != second.output == alone.output


def test_drawn_tokens_conform_through_pauses(run):
    chain = f"{cases.FEW} | dry(0.3) | top_k(3) | xtc(0.5, 0.1) | mirostat(2, 0.5)"
    for sequence in run(chain, count=6, steps=10, pauses=True):
        request = Request(chain, cases.LOOP, 10, seed=sequence.req_id)
        checks.assert_conforms(request, Reply(sequence.output))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision(run, dtype):
    for sequence in run("min_p(0.1)", count=3, ours={"draw": False}, dtype=dtype):
        for raw, row in zip(sequence.raw, sequence.rows, strict=True):
            kept = raw.softmax(-1) >= 0.1 * raw.softmax(-1).max()
            assert live(row) == kept.nonzero().flatten().tolist()
            torch.testing.assert_close(
                row[kept].softmax(-1), raw[kept].softmax(-1), atol=0.01, rtol=0
            )


@pytest.mark.parametrize("chain", [f"{cases.REGEX} | temperature(3)", "temperature(5)"])
def test_padding_is_never_drawn(run, chain):
    """The engine does not look at the padding, so a token drawn there would leave it none."""
    for sequence in run(chain, count=4, steps=10, padding=512 - tokens.SIZE):
        request = Request(chain, cases.LOOP, 10, seed=sequence.req_id)
        checks.assert_conforms(request, Reply(sequence.output))


def test_a_prompt_may_hold_ids_beyond_the_vocabulary(run):
    prompt = [tokens.SIZE + 7, tokens.SIZE, *PROMPT]
    [sequence] = run(PENALTY, prompt=prompt, steps=1)
    torch.testing.assert_close(sequence.rows[0], penalised(sequence.raw[0], PROMPT))


@pytest.mark.filterwarnings("error")
def test_every_beam_is_truncated_and_none_is_drawn(run):
    for sequence in run("top_k(4)", count=2, beams=3):
        assert len({tuple(beam) for beam in sequence.hypotheses}) == 3
        for raw, row in zip(torch.cat(sequence.raw), torch.cat(sequence.rows), strict=True):
            assert live(row) == sorted(raw.topk(4).indices.tolist())


def test_every_draft_row_is_truncated(run):
    for sequence in run("top_k(4)", count=2, steps=9, ours={"draw": False}, drafts=2):
        for raw, row in zip(sequence.raw, sequence.rows, strict=True):
            assert live(row) == sorted(raw.topk(4).indices.tolist())


def test_drafts_do_not_change_what_is_drawn(run):
    [plain], [drafted] = (run("top_k(2)", steps=16, drafts=drafts) for drafts in (0, 2))
    assert drafted.output == plain.output


@pytest.mark.filterwarnings("ignore:Under speculative decoding")
def test_accepted_drafts_join_the_history(run):
    """The penalty is so slight that both drafts are accepted, so every third row starts a step."""
    [sequence] = run('frequency_penalty(0.001, scope="all")', steps=10, drafts=2)
    for step in 1, 4, 7:
        seen = (sequence.raw[step] - sequence.rows[step]).sum() / 0.001
        assert round(float(seen)) == len(PROMPT) + step


@pytest.mark.parametrize(
    ("conditions", "words"), [({"beams": 2}, "beam search"), ({"drafts": 2}, "speculative")]
)
def test_hidden_tokens_are_warned_of_once(run, conditions, words):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run(PENALTY, count=3, **conditions)
    assert [words in str(warning.message) for warning in caught] == [True]


def test_a_bad_chain_added_while_serving_ends_only_its_request(folder, tokenizer):
    chains = {1: "top_k(3)"}
    batched = BatchedPostProcessor(chains, tokenizer)
    chains[2] = "top_k(-3)"
    sent = [
        trtllm.Request(PROMPT, 5, trtllm.SamplingConfig(), tokens.END, "batched", client)
        for client in (1, 2)
    ]
    with double.installed(), pytest.warns(RuntimeWarning, match="top_k: k must"):
        good, bad = routes.execute(folder, sent, batched=batched)
    assert (len(good), bad) == (5, [tokens.END])


def test_a_map_serves_a_second_executor_whose_ids_start_again(folder, tokenizer):
    callbacks = logits_post_processor_map({"a": "frequency_penalty(0.7)"}, tokenizer)
    for prompt in tokens.encode("x"), PROMPT, PROMPT:
        with double.installed() as rig:
            sent = trtllm.Request(prompt, 4, logits_post_processor_name="a")
            [output] = routes.execute(folder, [sent], callbacks)
        [sequence] = rig.sequences
        torch.testing.assert_close(sequence.rows[3], penalised(sequence.raw[3], output[:3]))


def test_two_grammar_engines_keep_concurrent_requests_apart(folder, tokenizer):
    schema = {
        "type": "object",
        "properties": {"house": {"enum": ["red", "green", "blue"]}, "alive": {"type": "boolean"}},
        "required": ["house", "alive"],
        "additionalProperties": False,
    }
    chains = {name: JsonSchema(schema, engine=name) for name in ("lmfe", "outlines")}
    sent = [
        trtllm.Request(
            tokens.encode("ab" * (seed + 1)),
            120,
            trtllm.SamplingConfig(seed=seed, **routes.NEUTRAL),
            tokens.END,
            name,
        )
        for seed, name in enumerate([*chains] * 4)
    ]
    with double.installed("0.12", arguments=4, pauses=True):
        outputs = routes.execute(folder, sent, logits_post_processor_map(chains, tokenizer))
    for output in outputs:
        assert output[-1] == tokens.END
        jsonschema.validate(json.loads(tokens.decode(output)), schema)
    assert len(set(map(tuple, outputs))) > 2
