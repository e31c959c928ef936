"""Trains a model with TRL's GRPO, with a chain as part of the policy.

    pip install '.[transformers]' trl==1.20.0
    python examples/grpo.py [MODEL]

The rollout draws under the chain, and the loss uses the log-probabilities under the same chain.
TRL's own `temperature`, `top_p` and the like do not act. It is for text, without vLLM.
"""

import sys

import torch
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer
from trl.models import unwrap_model_for_generation

import samplers

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAIN = "dry(0.8) | min_p(0.05)"
PROMPTS = ["Once upon a time", "The best thing about the sea is", "My cat", "Here is a list:"]


class ChainTrainer(GRPOTrainer):
    """A `GRPOTrainer` that samples and scores under `chain`."""

    def __init__(self, *args, chain, **kwargs):
        super().__init__(*args, **kwargs)
        self.chain = samplers.parse(chain)

    @torch.no_grad()
    def _generate_single_turn(self, prompt_ids, *args, **kwargs):
        """Return the outputs, their log-probabilities, and the ids kept at each step."""
        batch, rows = samplers.Batch(self.processing_class), range(len(prompt_ids))
        for row, prompt in enumerate(prompt_ids):
            seed = torch.randint(2**62, ()).item()
            batch.add(row, self.chain, prompt=prompt, seed=seed, end_tokens=self.eos_token_ids)
        inputs = self.processing_class.pad(
            {"input_ids": prompt_ids}, padding_side="left", return_tensors="pt"
        ).to(self.accelerator.device)
        ids, mask, cache = inputs["input_ids"], inputs["attention_mask"], None
        outputs, logprobs, kept = ([[] for _ in rows] for _ in range(3))
        with unwrap_model_for_generation(self.model_wrapped, self.accelerator) as model:
            for _ in range(self.args.max_completion_length):
                positions = positions_of(mask)[:, -ids.shape[1] :]
                result = model(
                    ids, mask, position_ids=positions, past_key_values=cache, use_cache=True
                )
                logits = result.logits[:, -1].float()
                tokens, drawn = batch.sample(logits, logprobs=True)  # also processes `logits`
                batch.extend_all(tokens)
                for row in rows:
                    outputs[row].append(tokens[row].item())
                    logprobs[row].append(drawn[row].item())
                    kept[row].append(logits[row].isfinite().nonzero()[:, 0].tolist())
                rows = [row for row in rows if outputs[row][-1] not in self.eos_token_ids]
                if not rows:
                    break
                ids, cache = tokens[:, None], result.past_key_values
                mask = torch.cat([mask, torch.ones_like(ids)], dim=1)
        return outputs, logprobs, kept

    def _get_per_token_logps_and_entropies(
        self, model, input_ids, attention_mask, logits_to_keep, *, sampling_mask, **kwargs
    ):
        """Return the log-probabilities under the chain, and the model's own entropies."""
        steps, positions = logits_to_keep, positions_of(attention_mask)
        result = model(input_ids, attention_mask, position_ids=positions, use_cache=False)
        logits = result.logits[:, -steps - 1 : -1]
        rows = list(zip(input_ids.cpu(), attention_mask.bool().cpu(), strict=True))
        logprobs = samplers.logprobs(
            logits,
            self.chain,
            prompts=[ids[:-steps][is_text[:-steps]] for ids, is_text in rows],
            outputs=[ids[-steps:][is_text[-steps:]] for ids, is_text in rows],
            # Once the weights have moved, a recomputed cut could drop the token that was drawn.
            kept=sampling_mask.cpu(),
            tokenizer=self.processing_class,
            end_tokens=self.eos_token_ids,
        )
        return logprobs, torch.special.entr(logits.detach().float().softmax(-1)).sum(-1), None


def positions_of(mask):
    """Return each token's position, not counting the padding on its left."""
    return (mask.cumsum(1) - 1).clamp(min=0)


def variety(completion_ids, **kwargs):
    """Reward the share of an output's tokens that are distinct."""
    return [len(set(ids)) / len(ids) for ids in completion_ids]


def make_trainer(model=MODEL, chain=CHAIN, **settings):
    """Return a trainer for two small steps. `settings` are those of `GRPOConfig`."""
    defaults = {
        "output_dir": "grpo-output",
        "max_steps": 2,
        "per_device_train_batch_size": 8,
        "num_generations": 4,
        "max_completion_length": 32,
        "bf16": False,
        "disable_dropout": True,  # or the rollout and the loss would see different logits
        "logging_steps": 1,
        "save_strategy": "no",
    }
    return ChainTrainer(
        model,
        chain=chain,
        reward_funcs=variety,
        train_dataset=Dataset.from_dict({"prompt": PROMPTS}),
        args=GRPOConfig(**defaults | settings),
    )


if __name__ == "__main__":
    make_trainer(*sys.argv[1:]).train()
