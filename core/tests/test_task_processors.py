"""The task rules give the results of transformers' processors and of NVIDIA's zoo."""

import numpy as np
import pytest
import torch
from transformers.generation import logits_process as hf

import toy_tokenizer
from samplers import parse

SIZE, END = len(toy_tokenizer.TOKENS), toy_tokenizer.TOKENS.index("</s>")
PROMPT = [0, 1, 2, 1, 3, 0, 1, 5]
BIASES = [[[1, 2], 1.5], [[2], -4.0], [[0, 1, 2], 0.25], [[4, 4], 3.0]]


def zoo(name, *arguments):
    module = pytest.importorskip("logits_processor_zoo.transformers")
    return getattr(module, name)(toy_tokenizer.build(), *arguments)


PEERS = {
    f"phrase_bias({BIASES})": lambda: hf.SequenceBiasLogitsProcessor(
        {tuple(ids): bias for ids, bias in BIASES}  # in a list, transformers 4 refuses the id 0
    ),
    "length_decay(3, 1.2)": lambda: hf.ExponentialDecayLengthPenalty((3, 1.2), END, len(PROMPT)),
    'repetition_penalty(0.5, scope="prompt")': lambda: hf.EncoderRepetitionPenaltyLogitsProcessor(
        2.0, torch.tensor([PROMPT])
    ),
    'no_repeat_ngram(3, scope="prompt")': lambda: hf.EncoderNoRepeatNGramLogitsProcessor(
        3, torch.tensor([PROMPT])
    ),
    "when(position(stop=1), ban([[2], [9]]))": lambda: hf.SuppressTokensAtBeginLogitsProcessor(
        [2, 9], len(PROMPT)
    ),
    "when(position(6, 7), force_end())": lambda: hf.ForcedEOSTokenLogitsProcessor(
        len(PROMPT) + 7, END
    ),
    "length_bias(0.7, 3)": lambda: zoo("GenLengthLogitsProcessor", 0.7, 3),
    "cite_prompt(1.5, 2)": lambda: zoo("CiteFromPromptLogitsProcessor", 1.5, True, 2),
    "cite_prompt(-1, end=false)": lambda: zoo("CiteFromPromptLogitsProcessor", -1, False),
}


@pytest.mark.parametrize("text", PEERS)
def test_each_step_of_a_generation(runner, text):
    rng, theirs = np.random.default_rng(0), PEERS[text]()
    output = [0, 1, 2, 1, 4, 4, 0, 1, *rng.integers(0, 6, 12).tolist()]
    for n in range(len(output)):
        row = rng.normal(0, 3, SIZE).astype(np.float32)
        expected = theirs(torch.tensor([PROMPT + output[:n]]), torch.tensor(row[None]).double())[0]
        ours = runner.row(parse(text), row, prompt=PROMPT, output=output[:n], end_tokens=[END])
        ours = torch.tensor(ours).log_softmax(0)  # a forced token's logit is 0 there
        np.testing.assert_allclose(ours, expected.log_softmax(0), 1e-5, 1e-4)
