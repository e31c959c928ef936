"""Whatever a `Batch` has been through, each row is what its request alone would get."""

import dataclasses

import numpy as np
import pytest

from samplers import Batch, Chain, SamplerError, apply, parse

pytest.importorskip("hypothesis")

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

VOCAB, END = 12, 11
KEYS = [0, 1, 2, "a", ("b", 0)]  # few, so that they are used again
CHAINS = [
    "",
    "frequency_penalty(0.5) | top_k(6)",
    "repetition_penalty(1.5, window=3) | min_p(0.05)",
    "dry(0.8, allowed_length=1, breakers=[[3]]) | temperature(0.7)",
    'no_repeat_ngram(2, scope="output") | top_p(0.9) | presence_penalty(1, scope="all")',
    "min_length(4) | ban([[1, 2], [0, 0, 4]]) | xtc(0.5)",
    "mirostat(1.5, 1)",
    "frequency_penalty(0.2) | mirostat(1, 0.5)",
    "min_p(0.02) | adaptive_p(0.3, decay=0.1)",
]

# Short runs of few ids repeat themselves. A long one outgrows a request's room, which moves it.
SHORT = st.lists(st.integers(0, 4), max_size=4)
TOKENS = SHORT | SHORT.map(lambda run: run * 40)


@dataclasses.dataclass
class Request:
    chain: Chain
    prompt: list[int]
    output: list[int]
    seed: int
    remembered: list = dataclasses.field(default_factory=list)  # the output and row of each step

    def alone(self, backend, output):
        batch = Batch(backend=backend)
        batch.add(0, self.chain, prompt=self.prompt, output=output, seed=self.seed, end_tokens=END)
        return batch

    def expected(self, backend, row, drafts):
        """`apply` has no memory, so the earlier steps that count are replayed in a new batch."""
        output = self.output + drafts
        earlier = [step for step in self.remembered if len(step[0]) < len(output)]
        if self.chain.has_memory:
            self.remembered = [*earlier, (output, row)]
        if not earlier:
            request = {"prompts": [self.prompt], "outputs": [output], "seeds": [self.seed]}
            return apply(row[None], self.chain, **request, end_tokens=END, backend=backend)[0]
        batch = self.alone(backend, [])
        for tokens, logits in self.remembered:
            batch.rewind(0, 0)
            batch.extend(0, tokens)
            result = batch.process(logits[None].copy())
        return result[0]


class Machine(RuleBasedStateMachine):
    def __init__(self, backend):
        super().__init__()
        self.backend, self.batch, self.requests = backend, Batch(backend=backend), {}
        self.rng = np.random.default_rng(0)
        self.last_keys = None

    def some_key(self, data):
        return data.draw(st.sampled_from(list(self.requests)))

    def some_keys(self, data):
        return data.draw(st.lists(st.sampled_from(list(self.requests)), min_size=1, unique=True))

    @initialize(texts=st.lists(st.sampled_from(CHAINS), min_size=3, max_size=3))
    def start(self, texts):
        for key, text in enumerate(texts):
            self.add(key, text, [1, 2], [], seed=key)

    @rule(
        key=st.sampled_from(KEYS),
        text=st.sampled_from(CHAINS),
        prompt=TOKENS,
        output=SHORT,
        seed=st.integers(0, 3),
    )
    def add(self, key, text, prompt, output, seed):
        arguments = {"prompt": prompt, "output": output, "seed": seed, "end_tokens": END}
        if key in self.requests:
            with pytest.raises(SamplerError, match="in use"):
                self.batch.add(key, text, **arguments)
        else:
            self.batch.add(key, text, **arguments)
            self.requests[key] = Request(parse(text), prompt, list(output), seed)

    @precondition(lambda self: len(self.requests) > 1)
    @rule(data=st.data())
    def remove(self, data):
        self.batch.remove(key := self.some_key(data))
        del self.requests[key]

    @rule(data=st.data())
    def preempt(self, data):
        """The key comes back with the same request, but for its memory."""
        self.batch.remove(key := self.some_key(data))
        old = self.requests.pop(key)
        self.add(key, str(old.chain), old.prompt, old.output, old.seed)

    @rule(data=st.data(), tokens=TOKENS)
    def extend(self, data, tokens):
        self.batch.extend(key := self.some_key(data), tokens)
        self.requests[key].output += tokens

    @rule(data=st.data())
    def rewind(self, data):
        output = self.requests[key := self.some_key(data)].output
        length = data.draw(st.integers(0, len(output)))
        self.batch.rewind(key, length)
        del output[length:]

    @rule(data=st.data())
    def reorder(self, data):
        self.process(self.some_keys(data))

    @rule()
    def process_the_same_rows(self):
        """A batch reuses most when the rows are those of its last step."""
        is_whole = all(key in self.requests for key in self.last_keys or ())
        self.process(self.last_keys if is_whole else None)

    @rule(data=st.data())
    def go_back_between_two_steps(self, data):
        self.process(None)
        self.rewind(data)
        self.process(None)

    @rule(data=st.data())
    def process_drafts(self, data):
        keys, drafts = [], []
        for key in self.some_keys(data):
            tokens = [] if self.requests[key].chain.has_memory else data.draw(SHORT)
            keys += [key] * (len(tokens) + 1)
            drafts += [tokens[:count] for count in range(len(tokens) + 1)]
        self.process(keys, drafts)
        self.last_keys = None

    @rule(steps=st.integers(1, 3))
    def generate(self, steps):
        for _ in range(steps):
            logits = self.logits(len(self.requests))
            tokens = self.batch.sample(logits.copy()).tolist()
            for (key, request), row, token in zip(
                self.requests.items(), logits, tokens, strict=True
            ):
                processed = request.expected(self.backend, row, [])
                assert [token] == request.alone(self.backend, request.output).draw(processed[None])
                self.batch.extend(key, [token])
                request.output.append(token)
        self.last_keys = None

    @invariant()
    def has_its_keys(self):
        assert len(self.batch) == len(self.requests)
        assert {key for key in KEYS if key in self.batch} == self.requests.keys()

    def logits(self, rows):
        return self.rng.normal(size=(rows, VOCAB)).astype(np.float32)

    def process(self, keys, drafts=None):
        requests = [self.requests[key] for key in keys or self.requests]
        logits = self.logits(len(requests))
        result = self.batch.process(logits.copy(), keys, drafts=drafts)
        for number, request in enumerate(requests):
            further = drafts[number] if drafts else []
            expected = request.expected(self.backend, logits[number], further)
            np.testing.assert_array_equal(result[number], expected, err_msg=str(request))
        self.last_keys = keys


@pytest.mark.parametrize("backend", ["array", "cpu"])
def test_a_batch_agrees_with_apply(backend):
    options = settings(
        max_examples=25,
        stateful_step_count=30,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Machine(backend), settings=options)
