"""The loggers on every backend: their figures, and that they change and cost nothing."""

import dataclasses
import math

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

import device_watch
import oracle
import random_inputs
import runners
import samplers
import toy_tokenizer
import trace_oracle
from random_inputs import Dice
from runners import bits, ln, read
from samplers import Batch, History, SamplerError, parse
from samplers_trace import Candidate, tracing
from trace_oracle import with_loggers

each_runner = pytest.mark.parametrize("runner", runners.FLOAT32, ids=str)
each_dtype = pytest.mark.parametrize("runner", runners.EVERY_DTYPE, ids=str)

CHAINS = [
    "repetition_penalty(1.3) | dry(0.8, breakers=[]) | top_k(40) | top_p(0.9) | temperature(0.7)",
    "temperature(2) | typical(0.8) | presence_penalty(1) | quadratic_smoothing(0.3) | min_p(0.1)",
    "xtc(0.5, 0.02) | tail_free(0.95) | xtc(0.5, 0.05) | dynamic_temperature(0.5, 2)",
    "no_repeat_ngram(2) | top_n_sigma(2) | top_k(500) | mirostat(3)",
    "min_p(0.01) | adaptive_p(0.1)",
    "ban([[3]]) | temperature(0)",
]
HISTORY = {"prompt": [1, 2, 3, 4, 1, 2, 3], "output": [4, 1, 2]}


@pytest.fixture(scope="module")
def tokenizer():
    return toy_tokenizer.build()


def only_step(trace):
    [request] = trace.requests
    [records] = trace.logits(request).values()
    return records


def traced(runner, chain, row, **options):
    with tracing() as trace:
        runner.row(chain, row, **options)
    return only_step(trace)


@each_runner
def test_figures_worked_out_by_hand(runner):
    chain = "log_logits(3) | top_k(2) | log_logits(1) | temperature(0.5) | log_logits(3)"
    model, cut, cooled = traced(runner, chain, ln([0.15, 0.5, 0.05, 0.3]))
    assert [r.after for r in (model, cut, cooled)] == ["", "top_k(2)", "temperature(0.5)"]
    assert [r.ends_chain for r in (model, cut, cooled)] == [False, False, True]
    assert [(r.alive, r.dropped) for r in (model, cut, cooled)] == [(4, 0), (2, 2), (2, 0)]
    assert [one.token for one in model.top] == [1, 3, 0]
    assert cut.top == (Candidate(1, "<#1>", pytest.approx(5 / 8, 1e-5)),)
    assert [(one.token, one.probability) for one in cut.others] == [
        (3, pytest.approx(3 / 8, 1e-5)),
        (0, None),
    ]
    assert [one.probability for one in cooled.top] == pytest.approx([25 / 34, 9 / 34], 1e-5)
    assert (cut.removed_mass, cut.moved_mass) == pytest.approx((0.2, 0.2), 1e-5)
    assert (cooled.removed_mass, cooled.moved_mass) == pytest.approx((0, 25 / 34 - 5 / 8), 1e-4)
    assert cut.entropy == pytest.approx(-5 / 8 * math.log(5 / 8) - 3 / 8 * math.log(3 / 8), 1e-5)


@each_dtype
def test_each_stage_has_the_oracles_figures(runner):
    requests = [oracle.Request(parse(c), seed=n, **HISTORY) for n, c in enumerate(CHAINS)]
    logits = runner.logits(np.random.default_rng(1).normal(0, 3, (len(requests), 1500)))
    given, logged = read(logits), [_logged(request) for request in requests]
    with tracing() as trace:
        runner.batch_of(logged).process(logits)
    for name, request, row in zip(trace.requests, requests, given, strict=True):
        trace_oracle.assert_records(trace.logits(name)[3], trace_oracle.rows(request, row))


def _logged(request):
    return dataclasses.replace(request, chain=parse(with_loggers(request.chain)))


@each_dtype
def test_the_result_and_the_draws_keep_their_bits(runner, tokenizer):
    dice = Dice(f"loggers {runner}")
    cases = [random_inputs.case(dice, 300, tokenizer) for _ in range(runner.sized(16, 2))]
    requests, rows = zip(*cases, strict=True)
    plain, logged = runner.batch_of(requests), runner.batch_of(list(map(_logged, requests)))
    with tracing() as trace:
        for _ in range(runner.sized(3, 2)):
            processed, tokens = (
                plain.process(runner.logits(rows)),
                plain.sample(runner.logits(rows)),
            )
            assert bits(logged.process(runner.logits(rows))) == bits(processed)
            assert logged.sample(runner.logits(rows)).tolist() == tokens.tolist()
            for key, token in enumerate(tokens.tolist()):
                plain.extend(key, [token]), logged.extend(key, [token])
    assert len(trace.requests) == len(requests)


@each_runner
def test_memory_goes_on_as_without_loggers(runner):
    row = np.random.default_rng(0).normal(0, 2, 200)
    chain = "min_p(0.001) | mirostat(3, 0.9)"
    batch = runner.batch(chain, with_loggers(chain) + " | log_logits()", seed=1)
    request = oracle.Request(parse(chain), seed=1)
    with tracing() as trace:
        for position in range(runner.sized(20, 4)):
            plain, logged = batch.sample(runner.logits([row, row])).tolist()
            *records, last = trace.logits(*trace.requests)[position]
            trace_oracle.assert_records(records, trace_oracle.rows(request, row))
            assert plain == logged
            assert plain in [one.token for one in last.top + last.others]
            number = oracle.next_number(request, row, plain)
            request = dataclasses.replace(request, output=[*request.output, plain], number=number)
            batch.extend(0, [plain]), batch.extend(1, [logged])


@each_runner
def test_ties_and_logits_that_are_not_finite(runner):
    [flat] = traced(runner, "log_logits(3)", [0, 0, 0, 0, 1, 0])
    assert [one.token for one in flat.top] == [4, 0, 1]
    [holed] = traced(runner, "log_logits()", [math.nan, 1, -math.inf, 1])
    assert (holed.alive, [one[::2] for one in holed.top]) == (2, [(1, 0.5), (3, 0.5)])
    [certain] = traced(runner, "log_logits()", [3, math.inf, 2])
    assert (certain.alive, certain.entropy, certain.top[0][::2]) == (1, 0, (1, 1))
    _, dead = traced(runner, "log_logits() | top_k(1) | log_logits()", [-math.inf] * 3)
    assert (dead.alive, dead.entropy, dead.removed_mass, dead.moved_mass, dead.top) == (
        0,
        0,
        0,
        0,
        (),
    )


@each_runner
def test_the_drawn_token_is_recorded_however_low_it_ranks(runner):
    batch = runner.batch("log_logits(1) | temperature(100) | log_logits(1)", seed=3)
    with tracing() as trace:
        [token] = batch.sample(runner.logits([-np.arange(500) / 100])).tolist()
    assert token != 0
    assert [[one.token for one in record.others] for record in only_step(trace)] == [[token]] * 2


@each_runner
def test_the_last_call_wins_and_each_add_is_another_request(runner):
    batch = runner.batch("log_logits(1)", output=[0])
    with tracing() as trace:
        batch.process(runner.logits([[1, 0]]))
        batch.process(runner.logits([[0, 1]]))
        assert only_step(trace)[0].top[0].token == 1
        for name in None, "mine":
            batch.remove(0)
            batch.add(0, "log_logits()", name=name)
            batch.process(runner.logits([[0, 1]]))
    assert len(trace.requests) == 3
    assert trace.requests[-1] == "mine"


@pytest.mark.parametrize(
    ("chain", "output", "positions"),
    [
        ("log_logits()", [1], [0, 1]),
        ("log_sequence() | log_logits()", [1, 1], [0, 1, 2]),
        ("log_logits() | log_sequence()", [1, 0, 1, 1], [0, 1, 4]),
    ],
    ids=["rewound", "rewound, with the sequence", "another beam"],
)
def test_records_of_a_text_that_was_given_up_are_dropped(chain, output, positions):
    batch = Batch(backend="array")
    batch.add(0, chain)
    with tracing() as trace:
        for tokens in [], [1], [1, 1], [1, 1, 1], output:
            history = History(np.array([tokens], np.int64), prompt_ends=0)
            batch.process(np.zeros((1, 2), np.float32), history=history)
    assert list(trace.logits(*trace.requests)) == positions


def test_of_a_tree_of_drafts_the_branch_that_was_taken_stays():
    batch, tree = Batch(backend="array"), [[], [1], [1, 2], [2], [2, 1]]
    batch.add(0, "log_sequence() | log_logits(1)")
    with tracing() as trace:
        batch.process(np.eye(5, dtype=np.float32), [0] * 5, drafts=tree)
        batch.extend(0, [1, 2, 3])
        batch.process(np.eye(1, 5, dtype=np.float32))
    leaders = {n: record.top[0].token for n, [record] in trace.logits(*trace.requests).items()}
    assert list(leaders.items()) == [(0, 0), (1, 1), (2, 2), (3, 0)]


@each_runner
def test_the_sequence_from_the_batch_with_drafts(runner, tokenizer):
    ids = toy_tokenizer.ids
    batch = runner.batch("log_sequence()", tokenizer=tokenizer, prompt=ids("<s> a"), output=[14])
    with tracing() as trace:
        batch.process(runner.logits(np.zeros((2, 25))), [0, 0], drafts=[[], [*ids("bl ack"), 99]])
    record = trace.sequence(*trace.requests)
    assert (record.prompt, record.prompt_text) == (tuple(ids("<s> a")), "<s>a")
    assert (record.tokens, record.text) == ((*ids("▁a bl ack"), 99), " ablack<#99>")
    assert (record.position, record.drafts, record.end_tokens) == (4, 3, tuple(ids("</s>")))


@each_runner
def test_the_sequence_from_an_engines_history(runner):
    batch = runner.batch("", *["log_sequence() | frequency_penalty(9) | log_logits(1)"] * 2)
    column = runner.integers
    history = History(
        column([[7, 7, 7, 7, 7], [9, 1, 2, 0, 9]], "int32"),
        slots=column([0, 1, 0]),
        starts=column([0, 1, 0]),
        prompt_ends=column([1, 3, 4]),
        ends=column([5, 4, 2]),  # the last is still reading its prompt
    )
    with tracing() as trace:
        batch.process(runner.logits([[2, 1, 0]] * 3), history=history)
    record = trace.sequence(*trace.requests)
    assert (record.prompt, record.tokens, record.position) == ((1, 2), (0,), 1)
    assert only_step(trace)[0].top[0].token == 1


@each_runner
def test_a_grammar_acts_before_every_other_sampler(runner):
    pytest.importorskip("llguidance")
    transformers = pytest.importorskip("transformers")
    from integration_tests.conformance import tokens

    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=tokens._core())
    chain = 'log_logits() | top_k(2) | log_logits() | regex("[a-c]") | log_logits()'
    row = np.arange(tokens.SIZE) / 100
    records = traced(runner, chain, row, tokenizer=tokenizer, end_tokens=[tokens.END])
    assert [(r.after, r.alive, r.ends_chain) for r in records] == [
        ("", tokens.SIZE, False),
        ('regex("[a-c]") | top_k(2)', 2, True),
        ("", 2, True),
    ]
    assert [one.text for one in records[1].top] == ["c", "b"]


def test_while_tracing_is_off_a_step_does_what_it_does_without_loggers():
    def operations(chain):
        batch = Batch()
        batch.add(0, chain, **HISTORY)
        batch.sample(device_watch.meta(1, 100))
        watch = device_watch.watched(batch.sample, device_watch.meta(1, 100))
        return watch.operations, watch.uploaded

    assert operations(with_loggers(CHAINS[0])) == operations(CHAINS[0])


class Reads(TorchFunctionMode):
    """Counts the numbers that leave tensors."""

    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ in ("tolist", "item", "numpy", "cpu", "__array__"):
            self.count += args[0].numel()
        return function(*args, **(kwargs or {}))


def test_only_a_few_numbers_are_read():
    batch = Batch(backend="array")
    batch.add(0, "log_logits(5) | top_p(0.9) | log_logits(5)")
    with tracing(), Reads() as reads:
        batch.process(torch.randn(1, 100_000))
    assert 10 <= reads.count < 100


def test_a_fault_in_a_logger_costs_one_warning_and_no_result():
    batch = Batch()
    batch.add(0, "top_k(1) | log_logits()")
    with tracing() as trace, pytest.warns(RuntimeWarning, match="are lost") as warnings:
        results = [batch.process(device_watch.meta(1, 9)) for _ in range(3)]  # it cannot be read
    assert len(warnings) == 1
    assert [result.shape for result in results] == [(1, 9)] * 3
    assert trace.requests == []


@pytest.mark.parametrize(
    ("chain", "message"),
    [
        ("log_logits(0)", "top must be an integer from 1 to 100"),
        ('log_logits(file="x")', "unknown argument 'file'"),
        ('log_sequence("x")', "log_sequence"),
        ("mirostat() | log_logits() | top_k(1)", "cannot follow mirostat"),
    ],
)
def test_refusals(chain, message):
    with pytest.raises(SamplerError, match=message):
        parse(chain)


def test_loggers_start_no_stage():
    eight = " | ".join(["top_k(9) | presence_penalty(1)"] * 7)
    assert len(parse(with_loggers(eight))) == 2 + 2 * 14
    with pytest.raises(SamplerError, match="stages"):
        parse(f"{eight} | top_k(9) | presence_penalty(1)")


def test_a_name_must_be_text():
    with pytest.raises(SamplerError, match="name must be text"):
        samplers.Batch().add(0, "", name=5)
