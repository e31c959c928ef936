"""Finding tokens by their text. `str` and the tokenizer itself are the oracles."""

import itertools

from samplers.vocabulary import Vocabulary
from samplers.vocabulary.token_index import TokenIndex, TokenTexts


def words(letters, longest):
    lengths = range(1, longest + 1)
    return ["".join(word) for n in lengths for word in itertools.product(letters, repeat=n)]


def test_searches_agree_with_str():
    texts = ["", *words("a-é", 4)[::2], "------"]
    index = TokenTexts(texts)
    for text in words("a-éz", 5):
        assert index.containing(text).tolist() == [n for n, t in enumerate(texts) if text in t]
        ending = [n for n, t in enumerate(texts) if t.endswith(text)]
        assert index.ending_with(text).tolist() == ending


def test_many_texts_are_encoded_in_order(tokenizer):
    texts = words("abc", 6)
    expected = [tuple(tokenizer.encode(text, add_special_tokens=False)) for text in texts]
    assert Vocabulary(tokenizer).encode(texts) == expected


def test_a_tokenizer_whose_decode_takes_only_what_vllms_does():
    class Plain:
        pieces = "a", " b", "<end>"

        def get_vocab(self):
            return {piece: token for token, piece in enumerate(self.pieces)}

        def decode(self, ids, skip_special_tokens=False):
            return "".join(self.pieces[i] for i in ids if not (skip_special_tokens and i == 2))

    assert TokenIndex(Plain()).spell(Plain(), [0, 1, 2]) == ["a", " b", "<end>"]
