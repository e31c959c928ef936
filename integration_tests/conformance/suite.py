"""The tests that every engine inherits."""

import dataclasses

import numpy as np
import pytest

from samplers_watermark import detect

from . import cases, checks, outside, traces
from .driver import Request


class Conformance:
    mark = cases.MARK  # a server has it as a preset, since no request may name a key

    @pytest.fixture(scope="class")
    @classmethod
    def replies(cls, engine):
        """All cases run at once, so that each shares its batch with other chains and lengths."""
        return dict(zip(cases.CASES, engine(cases.CASES), strict=True))

    @pytest.mark.parametrize("case", cases.CASES, ids=cases.name)
    def test_case(self, replies, case):
        checks.assert_conforms(case, replies[case])

    @pytest.fixture
    def trace_file(self, tmp_path, monkeypatch):
        """What `SAMPLERS_TRACE` names. An engine in another process needs its own fixture."""
        monkeypatch.setenv("SAMPLERS_TRACE", str(tmp_path / "trace.jsonl"))
        return tmp_path / "trace.jsonl"

    def test_loggers_record_the_oracles_figures_and_change_no_output(self, engine, trace_file):
        traces.assert_traced(engine, trace_file, cases.TRACED)

    def test_an_installed_sampler_works_by_its_text_name(self, engine):
        with outside.visible():
            for request, reply in zip(outside.CASES, engine(outside.CASES), strict=True):
                checks.assert_conforms(request, reply)

    def test_marked_text_is_the_oracles_in_every_engine(self, engine):
        """vLLM's tests show that its own detector finds these very tokens."""
        chain = cases.MARKED.chain.replace(cases.MARK, self.mark)
        marked, _ = engine([dataclasses.replace(cases.MARKED, chain=chain), Request("top_k(2)")])
        assert marked.tokens == checks.by_the_oracle(cases.MARKED).tokens
        assert detect(marked.tokens, "test").p_value < 1e-6

    def test_a_seed_repeats_in_any_company(self, engine):
        first, other = (Request("temperature(2)", max_tokens=8, seed=seed) for seed in (5, 6))
        [alone] = engine([first])
        together = engine([other, Request("top_k(2)", "x"), first])
        assert together[2].tokens == alone.tokens
        assert together[0].tokens != alone.tokens

    def test_requests_without_a_seed_differ(self, engine):
        # Mirostat draws the token itself, so its randomness is the adapter's and not the engine's.
        for chain in "temperature(3)", "temperature(3) | mirostat(8)":
            one, another = engine([Request(chain, max_tokens=8)] * 2)
            assert one.tokens != another.tokens

    @pytest.mark.parametrize("seeds", [[None] * 16, range(16)], ids=["unseeded", "seeded"])
    def test_draws_follow_the_probabilities(self, engine, seeds):
        """Counts how often the best, the second best and so on are drawn."""
        requests = [Request("top_k(5) | temperature(0.7)", "x", 24, seed) for seed in seeds]
        ranks, chances = [], []
        for request, reply in zip(requests, engine(requests), strict=True):
            steps = checks.steps(request, reply.tokens)
            for (state, raw), token in zip(steps, reply.tokens, strict=True):
                row = checks.expected(state, raw)
                ranks.append((row > row[token]).sum())
                chances.append(np.exp(np.sort(row)[::-1][:5]))
        chances = np.array(chances)
        deviation = np.sqrt((chances * (1 - chances)).sum(0))
        assert (abs(np.bincount(ranks, minlength=5)[:5] - chances.sum(0)) < 5 * deviation).all()
