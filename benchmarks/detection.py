"""Measures how often the watermark is found in SmolLM2's text, by length and temperature.

Run it as `python -m benchmarks.detection`. It takes a few minutes on a CPU.
"""

import os

from transformers import AutoModelForCausalLM, AutoTokenizer

import samplers_transformers
from benchmarks import report
from samplers.toolkit.command_line import DEFAULT_MODEL
from samplers_watermark import detect

_LENGTHS, _TEMPERATURES = (25, 50, 100, 200), (0.3, 0.7, 1.0)
_FORMS = (
    "Write a story about {}.",
    "Explain {} to a child.",
    "Write an essay on {}.",
    "Describe {}.",
)
_TOPICS = "the sea,a city,winter,music,an old bridge,bees,a long journey,bread,the moon,a library"
_PROMPTS = [form.format(topic) for form in _FORMS for topic in _TOPICS.split(",")]


def main() -> None:
    os.environ["SAMPLERS_WATERMARK_BENCH"] = "42"
    tokenizer = AutoTokenizer.from_pretrained(DEFAULT_MODEL, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(DEFAULT_MODEL, dtype="float32")
    chats = [[{"role": "user", "content": prompt}] for prompt in _PROMPTS]
    inputs = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_dict=True, return_tensors="pt"
    )
    rows, longest = [], max(_LENGTHS)
    for temperature in _TEMPERATURES:
        chain = (
            f'min_length({longest}) | min_p(0.05) | temperature({temperature}) | watermark("bench")'
        )
        kwargs = samplers_transformers.generate_kwargs(chain, tokenizer, seed=0)
        outputs = model.generate(**inputs, **kwargs, max_new_tokens=longest)[:, -longest:]
        texts = (tokenizer.batch_decode(outputs[:, :n], skip_special_tokens=True) for n in _LENGTHS)
        found = (sum(detect(one, "bench", tokenizer).is_marked for one in own) for own in texts)
        rows.append([str(temperature), *(f"{count / len(_PROMPTS):.0%}" for count in found)])
    about = f"{len(_PROMPTS)} prompts. Each text is decoded, and encoded again by the detector."
    print(
        report.table(
            "Texts found", about, ["Temperature", *(f"{n} tokens" for n in _LENGTHS)], rows
        )
    )


if __name__ == "__main__":
    main()
