"""Each way to switch the library on, as a function that runs the conformance suite's requests.

They leave the draw to the engine, so that its rows show the chain's probabilities.
"""

import itertools

import numpy as np
import torch

from integration_tests.conformance.driver import Reply
from integration_tests.conformance.tokens import END, PAD
from integration_tests.trtllm import double
from samplers_trtllm import BatchedPostProcessor, logits_post_processor_map, sampling_params

NEUTRAL = {"temperature": 1.0, "top_p": 1.0, "top_k": 0}


def run(route, folder, tokenizer, requests, **conditions):
    # A chain's seed is 0 plus the request's id, so a seeded request gets its seed as its id.
    others = itertools.count(1000)
    ids = [next(others) if request.seed is None else request.seed for request in requests]
    function, usual = ROUTES[route]
    if function not in (_on_tensorrt, _on_pytorch):
        usual = usual | {"ids": iter(ids)}
    with double.installed(**usual | conditions) as rig:
        function(folder, tokenizer, requests, ids)
    replies = []
    for request, sequence in zip(requests, rig.sequences, strict=True):
        assert not sequence.error
        rows = np.array([row.log_softmax(-1).numpy() for row in sequence.rows])
        replies.append(Reply(sequence.output[: request.max_tokens], rows))
    return replies


def execute(folder, requests, callbacks=None, batched=None):
    """Runs the double's own requests on a new executor, and returns their outputs."""
    from tensorrt_llm.bindings import executor as trtllm

    config = trtllm.ExecutorConfig()
    if hasattr(config, "logits_post_processor_map"):
        config.logits_post_processor_map, config.logits_post_processor_batched = callbacks, batched
    else:
        config.logits_post_processor_config = trtllm.LogitsPostProcessorConfig(callbacks, batched)
    executor = trtllm.Executor(folder, trtllm.ModelType.DECODER_ONLY, config)
    req_ids = list(map(executor.enqueue_request, requests))
    outputs = []
    for request, req_id in zip(requests, req_ids, strict=True):
        [response] = executor.await_responses(req_id)
        if response.error_msg:
            raise RuntimeError(response.error_msg)
        outputs.append(response.result.output_token_ids[0][len(request.input_token_ids) :])
    return outputs


def _request(request, seed, name, client_id=None):
    sampling = double.executor.SamplingConfig(seed=seed, **NEUTRAL)
    return double.executor.Request(
        request.prompt, request.max_tokens, sampling, END, name, client_id
    )


def _map(requests, tokenizer):
    chains = {f"chain {request.chain}": request.chain for request in requests}
    names = [f"chain {request.chain}" for request in requests]
    return logits_post_processor_map(chains, tokenizer, draw=False), names


def _by_name(folder, tokenizer, requests, seeds):
    callbacks, names = _map(requests, tokenizer)
    execute(folder, list(map(_request, requests, seeds, names)), callbacks)


def _one_chain(folder, tokenizer, requests, seeds):
    """An executor has one batched callback, so each run of equal chains gets an executor."""
    pairs = zip(requests, seeds, strict=True)
    for chain, group in itertools.groupby(pairs, lambda pair: pair[0].chain):
        batched = BatchedPostProcessor(chain, tokenizer, draw=False)
        execute(folder, [_request(*pair, "batched") for pair in group], batched=batched)


def _by_client(folder, tokenizer, requests, seeds):
    """Requests with equal chains share a client id, and the mapping is filled late."""
    chains = {}
    batched = BatchedPostProcessor(chains, tokenizer, draw=False)
    clients = {request.chain: client for client, request in enumerate(requests)}
    chains.update({client: chain for chain, client in clients.items()})
    pairs = zip(requests, seeds, strict=True)
    sent = [_request(request, seed, "batched", clients[request.chain]) for request, seed in pairs]
    execute(folder, sent, batched=batched)


def _model_runner(folder, tokenizer, requests, seeds):
    from tensorrt_llm.runtime import ModelRunnerCpp

    callbacks, names = _map(requests, tokenizer)
    ModelRunnerCpp.from_dir(folder, logits_processor_map=callbacks).generate(
        [torch.tensor(request.prompt) for request in requests],
        max_new_tokens=max(request.max_tokens for request in requests),
        end_id=END,
        pad_id=PAD,
        logits_processor_names=names,
        random_seed=seeds,
        **NEUTRAL,
    )


def _early_llm(folder, tokenizer, requests, seeds):
    from tensorrt_llm import LLM, SamplingParams

    callbacks, names = _map(requests, tokenizer)
    params = [
        SamplingParams(
            max_tokens=r.max_tokens, seed=seed, logits_post_processor_name=name, **NEUTRAL
        )
        for r, seed, name in zip(requests, seeds, names, strict=True)
    ]
    LLM(folder, logits_post_processor_map=callbacks).generate([r.prompt for r in requests], params)


def _on_tensorrt(folder, tokenizer, requests, _):
    from tensorrt_llm._tensorrt_engine import LLM

    _generate(LLM(folder), tokenizer, requests)


def _on_pytorch(folder, tokenizer, requests, _):
    from tensorrt_llm import LLM

    llm = LLM(folder, disable_overlap_scheduler=True, generation_config="auto")
    _generate(llm, tokenizer, requests)


def _generate(llm, tokenizer, requests):
    params = [
        sampling_params(r.chain, tokenizer, llm=llm, max_tokens=r.max_tokens, seed=r.seed)
        for r in requests
    ]
    llm.generate([request.prompt for request in requests], params)


ROUTES = {
    "map, four arguments": (_by_name, {"release": "0.12", "arguments": 4, "stream": 0}),
    "map, five arguments": (_by_name, {"pauses": True}),
    "batched, one chain": (_one_chain, {"release": "0.12", "arguments": 4}),
    "batched, by client": (_by_client, {"pauses": True}),
    "ModelRunnerCpp": (_model_runner, {}),
    "early LLM API": (_early_llm, {"release": "late 2024"}),
    "LLM API on TensorRT": (_on_tensorrt, {"pauses": True}),
    "LLM API on PyTorch": (_on_pytorch, {"padding": 5}),
}
