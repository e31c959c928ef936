"""A few steps of many kinds on the backend that is named, for `compute-sanitizer` to watch."""

import sys

import torch

import samplers
from benchmarks.gpu.variants import team_sizes, variant
from core.tests import interpreted

CHAINS = [
    "temperature(0.8) | top_k(50) | top_p(0.9) | min_p(0.05)",
    "temperature(3) | top_p(0.95)",
    "repetition_penalty(1.1) | typical(0.9) | frequency_penalty(0.3) | quadratic_smoothing(0.3)",
    "dry(0.8, breakers=[]) | no_repeat_ngram(4) | min_p(0.05) | xtc(1)",
    "top_n_sigma(2) | top_h(0.5) | dynamic_temperature(0.5, 1.5)",
    "mirostat()",
]


def main(backend: str, dry_run: bool) -> None:
    device = "cpu" if dry_run else "cuda"
    if dry_run:
        interpreted.speed_up()
    # Two of Triton's chunks and a ragged third, or a tile for each block of the largest team.
    vocab = 304 if dry_run and backend == "triton" else 8512
    for dtype, length in (torch.float32, vocab), (torch.bfloat16, vocab - 1):
        values = 3 * torch.randn(len(CHAINS), length, generator=torch.Generator().manual_seed(0))
        if backend == "triton":
            _steps(backend, values.to(device, dtype), prompt_length=20)
            continue
        for size in team_sizes():
            with variant(size):
                # The longer prompt goes to scratch, and the shorter to shared memory.
                _steps(backend, values.to(device, dtype), 4200 if size <= 2 else 20)
    print(f"The small case ran with {backend} on {device}.")


def _steps(backend: str, logits: torch.Tensor, prompt_length: int) -> None:
    batch, vocab = samplers.Batch(backend=backend), logits.shape[1]
    prompt = [0, 1, vocab - 1, 7] * (prompt_length // 4)
    for row, chain in enumerate(CHAINS):
        batch.add(row, chain, prompt=prompt, output=[0, 1], seed=row)
    for row, token in enumerate(batch.sample(logits.clone(), write=False).tolist()):
        assert 0 <= token < vocab, f"{CHAINS[row]} drew {token} in {logits.dtype}"
        batch.extend(row, [token])
    processed = batch.process(logits.clone())
    drawn = batch.draw(processed)
    assert processed.gather(1, drawn[:, None]).isfinite().all(), "a dropped token was drawn"


if __name__ == "__main__":
    main(sys.argv[1], "--dry-run" in sys.argv)
