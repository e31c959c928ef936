"""Encodes text without the dummy space that SentencePiece puts before it.

Tokenizers add that space in several ways, and some offer no switch for it. So the text is encoded
after a *lead*, a character that takes the space, and the lead's tokens are then cut off.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence

Run = tuple[int, ...]
Encode = Callable[[Sequence[str]], list[Run]]
Spell = Callable[[Sequence[int]], list[str]]

# These seldom merge with what follows. There are several because each merges with something.
_LEADS = "\n§|~*☺"
_PROBE = "a"


def find_leads(encode: Encode, spell: Spell) -> dict[str, Run]:
    """Return the leads that suit a tokenizer, with their tokens. Most tokenizers need none."""
    if not "".join(spell(encode([_PROBE])[0])).startswith(" "):
        return {}
    leads = {}
    for lead in _LEADS:
        alone, joined = encode([lead, lead + _PROBE])
        rest = _after(alone, joined)
        # A lead that the tokenizer does not know would swallow unknown text after it.
        if rest and "".join(spell(rest)) == _PROBE and "".join(spell(alone)).endswith(lead):
            leads[lead] = alone
    return leads


def encode_after_leads(
    texts: Sequence[str], encode: Encode, leads: dict[str, Run], added: Container[int]
) -> list[Run]:
    """Return each text's tokens after the first lead that does not merge with it."""
    runs = encode(texts)
    # An added token has no dummy space, and some tokenizers would not find it after a lead.
    waiting = [index for index, run in enumerate(runs) if run and run[0] not in added]
    for lead, alone in leads.items():
        joined = encode([lead + texts[index] for index in waiting])
        found = {index: _after(alone, run) for index, run in zip(waiting, joined, strict=True)}
        runs = [found.get(index) or run for index, run in enumerate(runs)]
        waiting = [index for index in waiting if not found[index]]
    return runs


def _after(head: Run, run: Run) -> Run:
    """Return the rest of a run that starts with `head`, and otherwise no tokens."""
    return run[len(head) :] if run[: len(head)] == head else ()
