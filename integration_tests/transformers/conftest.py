"""Tiny random models, and a tokenizer in which token `i` is the word `wi`."""

import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from integration_tests.conformance import model as conformance_model

VOCAB = 96


@pytest.fixture(scope="session")
def tokenizer():
    """Pad is 0 and the end token is 1. Tokens 94 and 95 hold DRY's breakers."""
    words = [f"w{token}" for token in range(VOCAB - 2)] + [":", "*"]
    core = Tokenizer(models.WordLevel({word: id for id, word in enumerate(words)}, "w2"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core,
        pad_token=transformers.AddedToken("w0", single_word=True),
        eos_token=transformers.AddedToken("w1", single_word=True),
        padding_side="left",
        model_input_names=["input_ids", "attention_mask"],
    )


@pytest.fixture(scope="session")
def make_model():
    """Builds a Llama with no end token. With `logits`, it gives those at every position."""

    def make(seed=0, vocab=VOCAB, logits=None):
        torch.manual_seed(seed)
        config = transformers.LlamaConfig(
            vocab_size=vocab if logits is None else len(logits),
            hidden_size=16,
            intermediate_size=32,
            num_hidden_layers=1,
            num_attention_heads=2,
            max_position_embeddings=128,
            initializer_range=0.3,
            pad_token_id=0,
            bos_token_id=None,
            eos_token_id=None,
        )
        model = transformers.LlamaForCausalLM(config).eval()
        if logits is not None:
            row = torch.tensor(logits, dtype=torch.float32)
            model.lm_head.register_forward_hook(lambda _, __, out: row.expand_as(out).clone())
        return model

    return make


@pytest.fixture
def model(make_model):
    return make_model()


@pytest.fixture
def t5():
    torch.manual_seed(0)
    config = transformers.T5Config(
        vocab_size=VOCAB,
        d_model=16,
        d_kv=8,
        d_ff=32,
        num_layers=1,
        num_heads=2,
        decoder_start_token_id=0,
        eos_token_id=None,
    )
    return transformers.T5ForConditionalGeneration(config).eval()


@pytest.fixture(scope="session")
def run():
    """Calls `generate`, keeping each step's raw `logits` and processed `scores`."""

    def run(model, prompts=None, steps=8, **kwargs):
        if prompts is not None:
            prompts = torch.as_tensor(prompts)
            kwargs.setdefault("attention_mask", torch.ones_like(prompts))
        outputs = {"return_dict_in_generate": True, "output_scores": True, "output_logits": True}
        return model.generate(prompts, max_new_tokens=steps, **outputs, **kwargs)

    return run


@pytest.fixture(scope="session")
def letters_folder(tmp_path_factory):
    """The conformance suite's model, whose tokens can spell any text."""
    return conformance_model.write(tmp_path_factory.mktemp("letters"))


@pytest.fixture(scope="session")
def letters(letters_folder):
    return transformers.AutoTokenizer.from_pretrained(letters_folder, padding_side="left")


@pytest.fixture
def speller(letters_folder):
    return transformers.AutoModelForCausalLM.from_pretrained(letters_folder)


@pytest.fixture
def passes():
    """`passes(model)` is a list that gains the number of tokens read in each forward pass."""
    hooks = []

    def watch(model):
        widths = []
        embedding = model.get_input_embeddings()
        hooks.append(embedding.register_forward_hook(lambda _, __, x: widths.append(x.shape[1])))
        return widths

    yield watch
    for hook in hooks:
        hook.remove()
