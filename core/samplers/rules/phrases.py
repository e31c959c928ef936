"""Turns the phrases in a rule's arguments into runs of tokens."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from samplers import limits
from samplers.errors import SamplerError, quote
from samplers.vocabulary import Vocabulary

Run = tuple[int, ...]


def encodings_by_phrase(
    argument: str, phrases: Sequence[str | Run], vocabulary: Vocabulary
) -> list[list[Run]]:
    """Return each phrase's runs. Text has its encoding as written, and with a space in front."""
    vocabulary.check(argument, (t for one in phrases if not isinstance(one, str) for t in one))
    texts = [space + one for one in phrases if isinstance(one, str) for space in ("", " ")]
    encoded = dict(zip(texts, vocabulary.encode_within(texts), strict=True))
    for text, run in encoded.items():
        if len(run) > limits.SEQUENCE:
            raise SamplerError(
                f"{argument} must each be 1 to {limits.SEQUENCE} tokens long; {quote(text)} has "
                f"{len(run)}."
            )
    return [
        [*filter(None, {encoded[one]: 0, encoded[" " + one]: 0})] if isinstance(one, str) else [one]
        for one in phrases
    ]


def encodings_of(argument: str, phrases: Sequence[str | Run], vocabulary: Vocabulary) -> list[Run]:
    """Return the runs of all the phrases together."""
    return [run for runs in encodings_by_phrase(argument, phrases, vocabulary) for run in runs]


def count_texts(phrases: Sequence[object]) -> int:
    """Return how many of the phrases must be encoded."""
    return sum(isinstance(phrase, str) for phrase in phrases)


def protected_by(protect: Sequence[int | str], vocabulary: Vocabulary) -> NDArray[np.int64]:
    """Return the ids in a `protect` list, and those of the tokens that contain one of its texts."""
    ids = [entry for entry in protect if isinstance(entry, int)]
    vocabulary.check("protect", ids)
    texts = dict.fromkeys(entry for entry in protect if isinstance(entry, str))
    return np.concatenate([np.array(ids, np.int64), *map(vocabulary.containing, texts)])
