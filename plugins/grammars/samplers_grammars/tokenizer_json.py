"""Rewrites a tokenizer.json so that the tokens of any text spell exactly that text.

Where a grammar forces text, llguidance encodes it and allows only the first token. If the tokenizer
normalised the text, put a space before it or found a special token in it, the grammar would then
refuse the one token that its mask allowed. Every token keeps its id.
"""

from __future__ import annotations

import json
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

_SPACE = "▁"  # as SentencePiece writes it
_UNMATCHED = "\U0010ffff\ufdd0"  # Unicode's noncharacters: a name that starts so is in no text
_DROP_TEXT = ("Whitespace", "WhitespaceSplit", "BertPreTokenizer", "CharDelimiterSplit")
_PIECE_DECODER = {
    "type": "Sequence",
    "decoders": [
        {"type": "Replace", "pattern": {"String": _SPACE}, "content": " "},
        {"type": "ByteFallback"},
    ],
}


class Rewritten(NamedTuple):
    text: str
    hidden: dict[int, str]  # the names of the added tokens that no text is encoded to
    can_encode_all: bool  # False if some characters become the unknown token


def respelled(rust: Any) -> dict[int, str]:
    """Return the text of each added token that is not special and does not decode to its name.

    A normaliser may have changed the name, as by a leading space, or the decoder may misread it.
    """
    texts = {}
    for token, added in rust.get_added_tokens_decoder().items():
        # The second of two, since a decoder may strip the start of a text.
        text = rust.decode([token, token])[len(rust.decode([token])) :]
        if not added.special and text not in (added.content, added.content.replace(_SPACE, " ")):
            texts[token] = text
    return texts


def rewrite(text: str, respelled: Container[int]) -> Rewritten:
    """Return the tokenizer without the steps that change text, and with its markers hidden."""
    whole = json.loads(text)
    model, decoders = whole["model"], list(_steps(whole["decoder"], "decoders"))
    kinds = {step["type"] for step in decoders}
    is_byte_level = "ByteLevel" in kinds
    has_pieces = "Metaspace" in kinds or any(
        step.get("pattern") == {"String": _SPACE} for step in decoders
    )
    added = whole["added_tokens"]
    hidden = {
        one["id"]: one["content"] for one in added if _is_hidden(one) or one["id"] in respelled
    }
    names = _with_plain_spaces(whole) if has_pieces else {}
    names |= {name: _UNMATCHED + name for name in hidden.values()}
    _rename(model, names, set(hidden.values()))
    for one in added:
        one.update(content=names.get(one["content"], one["content"]), special=one["id"] in hidden)
        one.update(lstrip=False, rstrip=False, normalized=False)
    steps = _steps(whole["pre_tokenizer"], "pretokenizers")
    kept = [_lossless(step) for step in steps if step["type"] not in _DROP_TEXT]
    whole.update(normalizer=None, post_processor=None, padding=None, truncation=None)
    whole["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": kept}
    if is_byte_level:
        whole["decoder"] = next(step for step in decoders if step["type"] == "ByteLevel")
    elif has_pieces:
        whole["decoder"] = _PIECE_DECODER
    can_encode_all = is_byte_level or bool(model.get("byte_fallback"))
    return Rewritten(json.dumps(whole), hidden, can_encode_all)


def _steps(step: dict[str, Any] | None, key: str) -> Iterator[dict[str, Any]]:
    """Yield the steps of one stage of the tokenizer, whose sequences list theirs under `key`."""
    if step and step["type"] == "Sequence":
        for inner in step[key]:
            yield from _steps(inner, key)
    elif step:
        yield step


def _is_hidden(token: dict[str, Any]) -> bool:
    """Return whether llguidance would take an added token for a special one."""
    name = token["content"]
    return token["special"] or (name.startswith("<") and name.endswith(">"))


def _with_plain_spaces(whole: dict[str, Any]) -> dict[str, str]:
    """Return new names with real spaces, so that a "▁" in a text is not taken for one."""
    vocab = whole["model"]["vocab"]
    known = {*dict(vocab), *(one["content"] for one in whole["added_tokens"])}
    names = {name: name.replace(_SPACE, " ") for name in known if _SPACE in name}
    return names | {new: old for old, new in names.items() if new in known}  # twins trade names


def _rename(model: dict[str, Any], names: dict[str, str], hidden: set[str]) -> None:
    if isinstance(model["vocab"], dict):
        model["vocab"] = {names.get(name, name): token for name, token in model["vocab"].items()}
    else:
        model["vocab"] = [[names.get(name, name), score] for name, score in model["vocab"]]
    if model.get("unk_token") in names:
        model["unk_token"] = names[model["unk_token"]]
    if "merges" in model:
        pairs = (pair.split(" ") if isinstance(pair, str) else pair for pair in model["merges"])
        model["merges"] = [
            (names.get(left, left), names.get(right, right))
            for left, right in pairs
            if left not in hidden and right not in hidden and left + right not in hidden
        ]
        model["dropout"] = None


def _lossless(step: dict[str, Any]) -> dict[str, Any]:
    """Return a pre-tokenizer that splits where this one does, but adds and removes nothing."""
    if step["type"] == "ByteLevel":
        return step | {"add_prefix_space": False}
    if step["type"] == "Metaspace":
        return step | {"replacement": " ", "prepend_scheme": "never"}
    return step | {"behavior": "Isolated"} if step.get("behavior") == "Removed" else step
