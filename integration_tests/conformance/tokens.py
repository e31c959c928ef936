"""The test model's tokenizer: about one token for each byte, so that a whole row can be checked."""

import functools
import json
import string

from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers

SPECIAL = ["<pad>", "<s>", "</s>"]
MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
CHARACTERS = [*string.ascii_letters, *string.digits, *string.punctuation, "\n", " "]
MERGES = [("t", "h"), ("th", "e"), ("▁", "the"), ("i", "n"), ("e", "r"), (".", "\n"), ('"', ":")]
READABLE = [text.replace(" ", "▁") for text in CHARACTERS] + [a + b for a, b in MERGES]
BYTES = [f"<0x{byte:02X}>" for byte in range(256) if chr(byte) not in CHARACTERS]
IDS = {text: token for token, text in enumerate(SPECIAL + MARKERS + READABLE + BYTES)}
PAD, START, END = range(3)
SIZE = len(IDS)

CHAT_TEMPLATE = (
    "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}"
    "assistant: {{ '<think>' if thinking else '<think></think>' }}"
)


@functools.cache
def _core():
    core = Tokenizer(models.BPE(IDS, MERGES, byte_fallback=True))
    core.normalizer = normalizers.Replace(" ", "▁")
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    core.decoder = decoders.Sequence(steps)
    core.add_special_tokens(SPECIAL)
    core.add_tokens([AddedToken(text, normalized=False) for text in MARKERS])
    return core


def encode(text):
    return _core().encode(text).ids


def decode(tokens):
    return _core().decode(tokens)


class ForOracle:
    """As much of a Hugging Face tokenizer as the oracle reads."""

    eos_token_id = END

    def get_vocab(self):
        return IDS

    def encode(self, text, add_special_tokens):
        return encode(text)


def write(folder):
    _core().save(str(folder / "tokenizer.json"))
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        **dict(zip(["pad_token", "bos_token", "eos_token"], SPECIAL, strict=True)),
        "clean_up_tokenization_spaces": False,
        "chat_template": CHAT_TEMPLATE,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
