"""The adapter's step on tensors laid out as vLLM's are. It needs no vLLM.

The runners make this the `triton` backend under `TRITON_INTERPRET=1`, and a GPU where there is one.
"""

import random
import string
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, decoders, models
from transformers import PreTrainedTokenizerFast

import agreement
import interpreted
import oracle
import runners
import samplers
from device_watch import watched
from samplers.arrays import ops_for
from samplers_grammars import tokens
from samplers_grammars.engines import llguidance
from samplers_vllm.slots import Slots
from samplers_vllm.warm_up import warm_up

if runners.INTERPRETED:
    interpreted.speed_up()
pytestmark = pytest.mark.filterwarnings(interpreted.FLOATING_POINT_WARNINGS)

VOCAB, SLOTS, CAPACITY, END = 24, 6, 48, 3
CHAINS = [
    "frequency_penalty(0.7) | min_p(0.05)",
    "repetition_penalty(1.4, window=3) | xtc(0.5, threshold=0.05)",
    "dry(2, allowed_length=1, breakers=[]) | temperature(0.7)",
    "no_repeat_ngram(2) | min_length(3)",
    None,
    "presence_penalty(1) | tail_free(0.9) | xtc(0.5, threshold=0.05)",
]


class Engine:
    """vLLM's books: a slot keeps the tokens of whoever had it, and lengths are bound anew."""

    def __init__(self, backend, device, most_rows, tokenizer=None):
        self.device, self.requests = torch.device(device), {}
        self.tokens = np.ones((SLOTS, CAPACITY), np.int32)
        self.prompt_lengths = np.zeros(SLOTS, np.int32)
        self.states = SimpleNamespace(
            device=self.device,
            max_num_reqs=SLOTS,
            vocab_size=VOCAB,
            all_token_ids=SimpleNamespace(gpu=self.tensor(self.tokens, torch.int32)),
            prompt_len=SimpleNamespace(
                np=self.prompt_lengths, gpu=self.tensor(self.prompt_lengths, torch.int32)
            ),
            prefill_len=SimpleNamespace(np=np.zeros(SLOTS, np.int32)),
        )
        self.slots = Slots(self.states, most_rows, tokenizer, backend)

    def tensor(self, values, dtype=torch.int64):
        return torch.tensor(np.array(values), dtype=dtype).to(self.device)

    def admit(self, slot, text, prompt, seed=0, output=(), draws=False):
        self.slots.clear(slot)
        if text:
            self.slots.add(slot, text, seed, [END], draws)
        self.requests[slot] = SimpleNamespace(text=text, prompt=prompt, output=[*output], seed=seed)
        self.states.prefill_len.np[slot] = len(prompt) + len(output)
        self.prompt_lengths[slot] = len(prompt)
        self.states.prompt_len.gpu = self.tensor(self.prompt_lengths, torch.int32)

    def context(self, drafts, slack=0):
        """`drafts` has each slot of the step, in order, with its draft tokens."""
        rows = []
        for slot, drafted in drafts.items():
            stored = self.requests[slot].prompt + self.requests[slot].output
            self.tokens[slot, : len(stored)] = stored
            fed = [stored[-1], *drafted]
            rows += [(slot, j, token, len(stored) - 1 + j) for j, token in enumerate(fed)]
        self.states.all_token_ids.gpu.copy_(self.tensor(self.tokens, torch.int32))
        slots, places, fed, positions = zip(*rows, strict=True)
        lengths = dict(zip(slots, np.array(positions) + 1 + slack, strict=True))
        return SimpleNamespace(
            idx_mapping_np=np.array(list(drafts)),
            expanded_idx_mapping=self.tensor(slots),
            expanded_local_pos=self.tensor(places, torch.int32),
            input_ids=self.tensor(fed, torch.int32),
            pos=self.tensor(positions),
            seq_lens_upper_bound_np=np.array([*lengths.values(), 0], np.int32),  # it is padded
        )


@pytest.fixture
def letters():
    """A tokenizer in which 0, 1 and 2 are a, b and c."""
    names = [*"abc", "</s>", *string.ascii_lowercase[3:]][:VOCAB]
    rust = Tokenizer(models.BPE({name: token for token, name in enumerate(names)}, []))
    rust.decoder = decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=rust, eos_token="</s>")


@pytest.fixture(params=[r for r in runners.FLOAT32 if r.library == "torch"], ids=str)
def runner(request):
    return request.param


@pytest.mark.parametrize(
    ("most_rows", "draft_counts"),
    [(1, [0]), (4, [0]), (4, [3]), (4, [0, 1, 2, 3]), (4, [0, 0, 0, 1])],
    ids=["plain", "no drafts", "all drafts", "any drafts", "few drafts"],
)
def test_every_row_gets_its_own_chain_and_tokens(runner, most_rows, draft_counts):
    dice, engine = random.Random(most_rows), Engine(runner.backend, runner.device, most_rows)
    order = []
    for step in range(runner.sized(24, 6)):
        if step % 3 == 0:  # between these, the same requests come in the same order
            for slot in range(SLOTS) if step == 0 else dice.sample(range(SLOTS), 2):
                prompt = dice.choices(range(6), k=dice.randint(1, 12))
                engine.admit(slot, CHAINS[(slot + step) % len(CHAINS)], prompt, seed=step + slot)
            order = dice.sample(range(SLOTS), 5) if step % 6 == 0 else order
        drafts = {slot: dice.choices(range(6), k=dice.choice(draft_counts)) for slot in order}
        context = engine.context(drafts, slack=2 * (most_rows > 1))
        given = np.random.default_rng(step).normal(size=(len(context.pos), VOCAB)).astype("f4")
        result = runners.read(engine.slots.step(runner.logits(given), context))
        rows = [(s, drafts[s][:count]) for s in order for count in range(len(drafts[s]) + 1)]
        for (slot, drafted), before, after in zip(rows, given, result, strict=True):
            r = engine.requests[slot]
            chain = samplers.parse(r.text)
            request = oracle.Request(chain, r.prompt, r.output + drafted, r.seed, end_tokens=[END])
            agreement.assert_agrees(request, before.astype(float), after)
            assert r.text or (before == after).all()
        for slot in order:
            engine.requests[slot].output.append(dice.randrange(6))
    assert len(engine.slots.batch) <= SLOTS


@pytest.mark.parametrize("draft_counts", [[0], [3], [0, 1, 2, 3]], ids=str)
def test_grammar_rows_follow_their_own_drafts(runner, letters, draft_counts):
    """A draft may be forbidden, or vLLM's -1."""
    dice, engine = random.Random(0), Engine(runner.backend, runner.device, 4, letters)
    cycles = {0: [0, 1, 2], 1: [2, 1], 2: [0, 1, 2]}
    for slot, text in enumerate(['regex("(abc)*")', 'regex("(cb)*")', 'regex("(abc)*")', None]):
        engine.admit(slot, text, [1, 0])

    def spelled(slot, length):
        return (cycles.get(slot, [0]) * length)[:length]

    def allowed(slot, output):
        if slot not in cycles:
            return list(range(VOCAB))
        *so_far, following = spelled(slot, len(output) + 1)
        is_complete = len(output) % len(cycles[slot]) == 0
        return [following, END][: 1 + is_complete] if output == so_far else [END]

    for step in range(runner.sized(12, 4)):
        if step == 2:  # preempted, and added again with its output
            output = engine.requests[0].output
            engine.admit(0, 'regex("(abc)*")', [1, 0])
            engine.requests[0].output = output
        outputs, drafts = {slot: r.output for slot, r in engine.requests.items()}, {}
        for slot in dice.sample(range(4), 4):
            done = len(outputs[slot])
            right = spelled(slot, done + dice.choice(draft_counts))[done:]
            drafts[slot] = [dice.choice([token] * 4 + [1, -1]) for token in right]
        rows = [(s, outputs[s] + d[:n]) for s, d in drafts.items() for n in range(len(d) + 1)]
        logits = runner.logits(np.zeros((len(rows), VOCAB)))
        result = runners.read(engine.slots.step(logits, engine.context(drafts)))
        kept = [np.flatnonzero(np.isfinite(row)).tolist() for row in result]
        assert kept == [allowed(*row) for row in rows]
        for slot, output in outputs.items():
            output[:] = spelled(slot, len(output) + dice.randint(1, len(drafts[slot]) + 1))


def test_we_draw_for_a_grammar_and_then_never_read_the_engines_tokens(runner, letters, monkeypatch):
    """The engine's copy of the outputs is wiped, and a read of the device's would follow that."""
    if runner.backend != "cpu":
        monkeypatch.setattr(ops_for(runner.logits([[0]])), "on_host", False)
    engine, dice = Engine(runner.backend, runner.device, 1, letters), random.Random(0)
    chain, outputs = 'regex("(a[bc])*")', {0: [], 2: [0]}
    engine.admit(0, chain, [1, 0, 1], seed=5, draws=True)
    engine.admit(1, None, [1])
    engine.admit(2, chain, [1], seed=6, output=outputs[2], draws=True)  # as after a preemption

    def step(slots, is_prompt_read=True):
        context = engine.context(dict.fromkeys(slots, ()))
        if not is_prompt_read:
            context.pos -= 1
            context.seq_lens_upper_bound_np -= 1
        if len(outputs[2]) > 1:
            engine.states.all_token_ids.gpu.fill_(9)
        given = np.zeros((len(slots), VOCAB))
        given[:, END] = -np.inf
        return runners.read(engine.slots.step(runner.logits(given), context))

    step([0], is_prompt_read=False)  # vLLM discards that draw
    for _ in range(runner.sized(12, 5)):
        slots = dice.sample(range(3), 3)
        for slot, row in zip(slots, step(slots), strict=True):
            if slot == 1:
                assert np.isfinite(row).sum() == VOCAB - 1
                continue
            output, seed = outputs[slot], engine.requests[slot].seed
            allowed = np.full(VOCAB, -np.inf)
            allowed[[1, 2] if len(output) % 2 else [0]] = 0
            token = oracle.race(allowed, seed, len(output)).argmax()
            assert np.flatnonzero(np.isfinite(row)).tolist() == [token]
            output.append(token)
            engine.requests[slot].output.append(token)


def test_a_grammar_is_prepared_once_and_the_tokenizer_at_the_start(monkeypatch, letters):
    engine = Engine(None, "cpu", 1, letters)
    warm_up(engine.slots, engine.states, letters)
    monkeypatch.delattr(tokens, "TokenTable")
    compiled, real = [], llguidance.ENGINE.compile
    noting = llguidance.ENGINE._replace(compile=lambda *given: compiled.append(0) or real(*given))
    monkeypatch.setattr(llguidance, "ENGINE", noting)
    for slot in 0, 0, 1, 2:
        engine.admit(slot, 'regex("a+")', [1])
    assert len(compiled) == 1


def test_a_request_that_is_ended_can_only_draw_its_end_token(runner):
    engine = Engine(runner.backend, runner.device, most_rows=2)
    for slot in range(2):
        engine.admit(slot, None, [1])
    engine.slots.end(1, END)
    given = np.arange(3.0 * VOCAB).reshape(3, VOCAB)
    given[1, END] = -np.inf  # as under vLLM's own min_tokens
    context = engine.context({1: [2], 0: []})
    result = runners.read(engine.slots.step(runner.logits(given), context))
    assert [np.flatnonzero(np.isfinite(row)).tolist() for row in result[:2]] == [[END], [END]]
    assert result[2].tolist() == given[2].tolist()

    engine.admit(1, None, [1])
    engine.slots.end(0, END)
    result = runners.read(engine.slots.step(runner.logits(given), context))
    assert result[:2].tolist() == given[:2].tolist()


@pytest.mark.parametrize(
    "drafts",
    [{0: [], 1: [], 2: []}, {2: [1, 1], 0: [1, 2], 1: [4, 4]}, {1: [1], 2: [], 0: [2, 2]}],
    ids=["plain", "all drafts", "some drafts"],
)
def test_on_a_device_a_step_never_waits(drafts):
    engine = Engine("array", "meta", most_rows=3)
    engine.admit(0, " | ".join(filter(None, CHAINS)), [1, 2, 3])
    engine.admit(1, None, [1])
    engine.admit(2, None, [1])
    watched(engine.slots.end, 2, END)
    context = engine.context(drafts)
    for _ in range(2):
        logits = torch.empty(len(context.pos), VOCAB, device="meta")
        assert watched(engine.slots.step, logits, context).result.is_meta


def test_a_step_without_a_chain_runs_no_tensor_operation():
    engine = Engine(None, "cpu", most_rows=2)
    for slot in range(4):
        engine.admit(slot, "min_p(0.1)", [1])
    engine.slots.end(3, END)
    for slot in range(2):
        engine.admit(slot, None, [1])
    # Nothing but the host's list of slots is there to be touched.
    context, logits = SimpleNamespace(idx_mapping_np=np.array([1, 0])), object()
    watch = watched(engine.slots.step, logits, context)
    assert watch.result is logits
    assert watch.operations == 0


@pytest.mark.parametrize("most_rows", [1, 3])
def test_warming_up_leaves_the_engine_as_it_was(runner, most_rows):
    engine = Engine(None, runner.device, most_rows)
    warm_up(engine.slots, engine.states, tokenizer=None)
    assert len(engine.slots.batch) == 0
    assert engine.states.all_token_ids.gpu.tolist() == engine.tokens.tolist()
