"""Refuses a source before any engine compiles it for a tokenizer."""

from __future__ import annotations

import functools

from samplers_grammars import engines
from samplers_grammars.engines import Source


@functools.lru_cache(64)
def check(source: Source, engine: str | None) -> None:
    engines.find(engine).check(source)
