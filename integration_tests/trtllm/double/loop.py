"""In-flight batching: requests join, sit out, pause and end, and no callback is told."""

import concurrent.futures
import dataclasses
import inspect
import math
import random
from collections.abc import Iterator

import torch

from .model import next_logits


@dataclasses.dataclass
class Rig:
    """What hardware, load and build settings decide for the real engine."""

    arguments: int = 5  # early releases pass four (types.h)
    stream: int = 0x7F00  # TensorRT passes a handle or 0, and PyTorch None
    dtype: torch.dtype = torch.float32
    padding: int = 0  # columns that round the vocabulary up for the ranks
    chunk: int = 8  # prompt tokens in a step
    drafts: int = 0
    pauses: bool = False  # whether a request that sits out has lost its cache
    ids: Iterator[int] | None = None  # in place of the engine's counter
    sequences: list = dataclasses.field(default_factory=list)  # all that were submitted


rig = Rig()


class Loop:
    def __init__(self, folder, batched=None, is_torch=False, overlaps=False):
        self._folder, self._batched = folder, batched
        self._is_torch, self._overlaps = is_torch, overlaps
        self._waiting, self._random = [], random.Random(0)
        self._thread = concurrent.futures.ThreadPoolExecutor(1)
        # In 1.2 PyTorch ignores a request's seed: one generator, seeded 42, serves all†
        # (sampler.py).
        self._generator = torch.Generator().manual_seed(42)

    def submit(self, sequence):
        if self._is_torch:
            sequence.generator = self._generator
        self._waiting.append(sequence)
        rig.sequences.append(sequence)

    def finish(self):
        """Callbacks come from the engine's thread (executorImpl.cpp 1007542, py_executor.py
        0004396), on PyTorch in inference mode (model_engine.py 1a0dc5f)."""
        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            thread.submit(torch.inference_mode(self._is_torch)(self._run)).result()

    def wake(self):
        """Runs in the background what has been submitted."""
        self._thread.submit(torch.inference_mode(self._is_torch)(self._run))

    def _run(self):
        active = []
        while active or self._waiting:
            active += (joining := self._waiting[:5])
            del self._waiting[: len(joining)]
            active = [sequence for sequence in active if not sequence.is_done]
            try:
                if scheduled := self._schedule(active):
                    self._step(scheduled)
            except Exception as error:
                # It fails all in flight (executorImpl.cpp 1007542, py_executor.py 0004396).
                for sequence in active:
                    sequence.error = repr(error)

    def _schedule(self, active):
        scheduled = []
        for sequence in self._random.sample(active, len(active)):
            if self._random.random() < 0.8:
                scheduled.append(sequence)
            elif rig.pauses and sequence.output:
                sequence.was_paused = True
        return scheduled

    def _step(self, scheduled):
        for sequence in scheduled:
            sequence.prefilled += rig.chunk
            sequence.drafts = self._drafts(sequence)
        contexts = [sequence.contexts() for sequence in scheduled]
        logits = next_logits(self._folder, [tokens for some in contexts for tokens in some])
        vocab, counts = logits.shape[1], list(map(len, contexts))
        # Views of one buffer, with gaps. TensorRT shows the padding, in the engine's own type
        # (handleGenerationLogits.cpp 000a01d), and zero weights leave zeros there†. PyTorch cuts
        # it off (embedding.py 05924e6).
        buffer = torch.zeros(len(logits) + len(scheduled), vocab + rig.padding, dtype=rig.dtype)
        parts = buffer.split([count + 1 for count in counts])
        views = [part[1:, : vocab if self._is_torch else None] for part in parts]
        raws = logits.to(rig.dtype).float().split(counts)
        for view, raw in zip(views, raws, strict=True):
            view[:, :vocab] = raw
        call = self._call_as_torch if self._is_torch else self._call_as_tensorrt
        call(list(zip(scheduled, views, strict=True)))
        assert not any(part[0].any() for part in parts), "a callback wrote outside its rows"
        for sequence, raw, view in zip(scheduled, raws, views, strict=True):
            if sequence.prefilled >= len(sequence.prompt):
                sequence.advance(raw, view[:, :vocab].float().clone())
            sequence.was_paused = False
        buffer.fill_(math.nan)  # the next step's logits would overwrite it

    def _drafts(self, sequence):
        """The model's own best guesses, so that some are accepted."""
        drafts = []
        for _ in range(rig.drafts if sequence.output and len(sequence.slots) == 1 else 0):
            context = sequence.prompt + sequence.output + drafts
            drafts.append(int(next_logits(self._folder, [context]).argmax()))
        return drafts

    def _call_as_tensorrt(self, pairs):
        batch = []
        for sequence, view in pairs:
            # Only for a prompt's last chunk (handleContextLogits.cpp 000a01d).
            if sequence.prefilled < len(sequence.prompt):
                continue
            # [1, beams, V] or [1 + drafts, 1, V] (handleGenerationLogits.cpp 000a01d). The lists
            # lack the drafts†.
            logits = view[:, None] if sequence.drafts else view[None]
            token_ids = [sequence.prompt + slot for slot in sequence.slots]
            call = sequence.req_id, logits, token_ids, rig.stream, sequence.client_id
            # The batched one gets those with none of their own (logitsPostProcessor.cpp 1a43c7d).
            if sequence.callback:
                sequence.callback(*call[: rig.arguments])
            elif sequence.is_batched:
                batch.append(call)
        if batch:
            req_ids, logits, token_ids, _, client_ids = map(list, zip(*batch, strict=True))
            self._batched(*(req_ids, logits, token_ids, rig.stream, client_ids)[: rig.arguments])

    def _call_as_torch(self, pairs):
        """As model_engine.py 1a0dc5f: for every chunk†, but not on the step that resumes†."""
        for sequence, view in pairs:
            if not sequence.callback or sequence.was_paused:
                continue
            if len(inspect.signature(sequence.callback).parameters) not in (4, 5):
                raise TypeError("a callback must show four or five parameters")
            # The overlap scheduler hides the newest token (PR 16785).
            known = slice(-1 if self._overlaps else None)
            token_ids = [sequence.prompt + slot[known] for slot in sequence.slots]
            # [beams, 1, V] since PR 16010.
            sequence.callback(sequence.req_id, view[:, None], token_ids, None, None)
