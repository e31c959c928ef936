"""Two small tokenizers of the kinds that models have, whose tokens may hold part of a character."""

import functools

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

SPECIAL = ["<unk>", "<s>", "</s>"]
MARKER = "<think>"  # an added token that is not special, and so has text
CORPUS = [
    'Hello! She went to "London", and London was a testament to Marla. A Testament, she whispered,',
    "abab aba baba ababa kelvin Kelvin \u212aelvin OK ok stra\u00dfe STRA\u1e9eE \u017fo so SO",
    "caf\u00e9 CAF\u00c9 \u023a\u2c65 \u0130i\u0131I e\u0301 привет Привет ПРИВЕТ мир σοφος ΣΟΦΟΣ",
    "中文 中国 文字 丁七 日本語 ひらがな カタカナ 한국어 。、 a中 😀😁 𠀀𠀁 12\n3",
]
# The ways in which a SentencePiece tokenizer may ask for its dummy space.
DUMMY_SPACES = "normalizer", "first", "always"


def wrapped(rust):
    """Return a Rust tokenizer as a Hugging Face one, with the special tokens and the marker."""
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=rust, unk_token="<unk>", bos_token="<s>", eos_token="</s>"
    )
    tokenizer.add_tokens([MARKER])
    return tokenizer


@functools.cache
def byte_level(add_prefix_space=False):
    """Like GPT-2's. Its training stops early, so that many tokens end within a character."""
    rust = Tokenizer(models.BPE())
    rust.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=add_prefix_space)
    rust.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=420,
        special_tokens=SPECIAL,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    rust.train_from_iterator(CORPUS, trainer)
    return wrapped(rust)


@functools.cache
def sentencepiece(dummy_space="normalizer"):
    """Like Llama 2's. Every third character of the corpus past ASCII is left to its bytes."""
    text = " ".join(CORPUS)
    rare = sorted({character for character in text if not character.isascii()})[::3]
    words = ["Hello", "London", *(word.strip('!",.') for word in text.split())]
    pieces = [*text, *words, *(" " + word for word in words), *(word[1:3] for word in words)]
    pieces = [p.replace(" ", "▁") for p in pieces if p and not any(c in p for c in rare)]
    names = [*SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256)), *dict.fromkeys(pieces)]
    rust = Tokenizer(models.Unigram([(name, -1.0) for name in names], 0, byte_fallback=True))
    if dummy_space == "normalizer":
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        rust.normalizer = normalizers.Sequence(steps)
    else:
        rust.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=dummy_space)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    rust.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    return wrapped(rust)
