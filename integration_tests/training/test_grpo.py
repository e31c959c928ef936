"""examples/grpo.py trains a tiny model, on the log-probabilities that its rollouts drew from."""

import copy
import runpy

import numpy as np
import pytest

import oracle
import samplers
from integration_tests.conformance import model as tiny_model
from integration_tests.docs.pages import ROOT

pytest.importorskip("trl", reason="TRL is not installed here; `ci/test trl` has it")

# With so short a repeat allowed, DRY acts even on a random model's text.
CHAIN = "dry(0.8, allowed_length=1) | min_p(0.05)"


def train(folder, **settings):
    """Return the trainer, and for each step its inputs, its log-probabilities and the model."""
    make_trainer = runpy.run_path(str(ROOT / "examples" / "grpo.py"))["make_trainer"]
    settings |= {"output_dir": str(folder / "out"), "use_cpu": True, "learning_rate": 1e-2}
    trainer, steps = make_trainer(str(tiny_model.write(folder)), CHAIN, **settings), []
    compute_loss, score = trainer._compute_loss, trainer._get_per_token_logps_and_entropies

    def recording_loss(model, inputs):
        steps.append({**inputs, "weights": copy.deepcopy(model.state_dict())})
        return compute_loss(model, inputs)

    def recording_score(*args, **kwargs):
        result = score(*args, **kwargs)
        if result[0].requires_grad:
            steps[-1]["recomputed"] = result[0].detach()
        return result

    trainer._compute_loss = recording_loss
    trainer._get_per_token_logps_and_entropies = recording_score
    trainer.train()
    assert len(steps) == 2
    return trainer, steps


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(tmp_path_factory.mktemp("grpo"))


def test_the_loss_uses_the_logprobs_of_the_rollout(trained):
    for step in trained[1]:
        assert not step["prompt_mask"].all()  # so padding is covered
        assert step["recomputed"].min() < -1
        np.testing.assert_allclose(step["recomputed"], step["sampling_per_token_logps"], atol=1e-4)


def test_they_are_those_of_the_chain(trained):
    trainer, (step, _) = trained
    got, expected = [], {CHAIN: [], "min_p(0.05)": [], "dry(0.8, allowed_length=1)": []}
    for row, logprobs in enumerate(step["recomputed"]):
        prompt, output = (
            step[f"{part}_ids"][row][step[f"{part}_mask"][row].bool()].tolist()
            for part in ("prompt", "completion")
        )
        got += logprobs[: len(output)].tolist()
        logits = tiny_model.logits(prompt + output)[len(prompt) - 1 :]
        for chain, found in expected.items():
            for t, token in enumerate(output):
                request = oracle.Request(
                    samplers.parse(chain), prompt, output[:t], tokenizer=trainer.processing_class
                )
                found.append(oracle.logprobs(request, logits[t])[token])
    np.testing.assert_allclose(got, expected.pop(CHAIN), atol=1e-4)
    for without_one_sampler in expected.values():
        assert not np.allclose(got, without_one_sampler, atol=1e-2)


def test_each_step_moves_the_weights(trained):
    trainer, steps = trained
    states = [*(step["weights"] for step in steps), trainer.model.state_dict()]
    heads = np.array([state["lm_head.weight"].numpy() for state in states])
    assert np.isfinite(heads).all()
    assert (abs(np.diff(heads, axis=0)).max(axis=(1, 2)) > 1e-3).all()


def test_a_rollout_that_is_used_again_keeps_its_drawn_tokens(tmp_path):
    _, (_, second) = train(tmp_path, num_iterations=2, beta=0.1)
    rollout = second["sampling_per_token_logps"]
    np.testing.assert_allclose(second["old_per_token_logps"], rollout, atol=1e-4)
    assert second["recomputed"].isfinite().all()
    assert (second["recomputed"] - rollout).abs().max() > 0.1
