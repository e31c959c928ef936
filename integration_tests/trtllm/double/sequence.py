"""One request in flight, and the engine's own choice of its tokens."""

import math

import torch


class Sequence:
    def __init__(self, req_id, prompt, max_tokens, end_id, sampling, beams=1):
        self.req_id, self.prompt, self.max_tokens = req_id, list(prompt), max_tokens
        self.end_id, self.sampling = end_id, sampling
        self.callback, self.is_batched, self.client_id = None, False, None
        self.hypotheses, self.scores = [[] for _ in range(beams)], None
        # A slot holds what was appended to it, whichever hypothesis is there now†
        # (updateRequests in trtGptModelInflightBatching.cpp).
        self.slots = [[] for _ in range(beams)]
        self.drafts, self.prefilled, self.was_paused, self.error = [], 0, False, None
        # TensorRT's seed is 0 unless one is given (sampling_params.py 000a01d).
        self.generator = torch.Generator().manual_seed(sampling.seed or 0)
        self.masked = []  # by the engine's guided decoding
        self.raw, self.rows = [], []  # for each token: the logits before and after the callback

    @property
    def output(self):
        return self.hypotheses[0]

    @property
    def is_done(self):
        return self.error or len(self.output) >= self.max_tokens or self.end_id in self.output

    def contexts(self):
        if self.prefilled < len(self.prompt):
            return [self.prompt[: self.prefilled]]
        ends = range(len(self.drafts) + 1)
        return [self.prompt + past + self.drafts[:end] for past in self.hypotheses for end in ends]

    def advance(self, raw, rows):
        # The engine's own masks and bias come after the callback (py_executor.py 0004396).
        rows[:, self.masked] = -math.inf
        if len(self.output) < (getattr(self.sampling, "min_tokens", None) or 0):
            rows[:, self.end_id] = -math.inf
        if (bias := getattr(self.sampling, "embedding_bias", None)) is not None:
            rows += bias
        if not (rows > -math.inf).any(-1)[0] or rows.isnan().any():
            raise ValueError(f"request {self.req_id} has no token to draw")
        if len(self.slots) > 1:
            return self._advance_beams(raw, rows)
        for before, row, draft in zip(raw, rows, [*self.drafts, None], strict=True):
            token = self._draw(row)
            self.raw.append(before)
            self.rows.append(self._truncated(row))
            self.output.append(token)
            self.slots[0].append(token)
            if token != draft or self.is_done:
                break

    def _draw(self, row):
        # Greedy unless one of the three is set (sampling_params.py f59aed0).
        given = self.sampling.temperature, self.sampling.top_p, self.sampling.top_k
        if given == (None, None, None) or given[0] == 0:
            return int(row.argmax())
        return int(torch.multinomial(self._truncated(row).softmax(-1), 1, generator=self.generator))

    def _truncated(self, row):
        """The engine's settings act after the callback. Those that the tests need are here."""
        seen = [token for token in {*self.prompt, *self.output} if token < len(row)]
        row, penalty = row.clone(), self.sampling.repetition_penalty or 1
        row[seen] = torch.where(row[seen] < 0, row[seen] * penalty, row[seen] / penalty)
        row /= self.sampling.temperature or 1
        if self.sampling.top_k:
            row[row < row.topk(self.sampling.top_k).values[-1]] = -math.inf
        if (self.sampling.top_p or 1) < 1:
            shares, order = row.softmax(-1).sort(descending=True)
            row[order[shares.cumsum(0) - shares > self.sampling.top_p]] = -math.inf
        return row

    def _advance_beams(self, raw, rows):
        self.raw.append(raw)
        self.rows.append(rows)
        totals = rows.log_softmax(-1)
        totals = totals[:1] if self.scores is None else totals + self.scores[:, None]
        self.scores, places = totals.flatten().topk(len(self.slots))
        choices = [divmod(place, rows.shape[1]) for place in places.tolist()]
        self.hypotheses = [[*self.hypotheses[beam], token] for beam, token in choices]
        for slot, (_, token) in zip(self.slots, choices, strict=True):
            slot.append(token)
