"""The suite's driver for transformers. Other engines' tests compare their output with it too."""

import numpy as np
import transformers

from samplers_transformers import generate_kwargs

from . import tokens
from .driver import Reply


def load(folder, device="cpu"):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, padding_side="left")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder).to(device)

    def engine(requests):
        inputs = tokenizer.pad({"input_ids": [r.prompt for r in requests]}, return_tensors="pt")
        chains, seeds = [r.chain for r in requests], [r.seed for r in requests]
        output = model.generate(
            **inputs.to(device),
            **generate_kwargs(chains, tokenizer, seed=seeds),
            max_new_tokens=max(r.max_tokens for r in requests),
            return_dict_in_generate=True,
            output_scores=True,
        )
        replies = []
        for row, request in enumerate(requests):
            new = output.sequences[row, -len(output.scores) :][: request.max_tokens].tolist()
            new = new[: new.index(tokens.END) + 1] if tokens.END in new else new
            rows = [step[row].log_softmax(-1).cpu().numpy() for step in output.scores]
            replies.append(Reply(new, np.array(rows)))
        return replies

    return engine
