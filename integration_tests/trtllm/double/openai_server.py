"""The routes of `trtllm-serve` that bear on sampling (serve/openai_server.py 0005772)."""

import asyncio
import json

import prometheus_client
from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, StreamingResponse
from prometheus_client.multiprocess import MultiProcessCollector

from .openai_protocol import ChatCompletionRequest, CompletionRequest


class OpenAIServer:
    def __init__(self, generator, model):
        self.generator, self.model, self.app = generator, model, FastAPI()
        self._tokenizer = generator.tokenizer.tokenizer
        self.app.exception_handler(RequestValidationError)(
            lambda _, error: JSONResponse({"error": str(error)}, 400)
        )
        self.app.get("/health")(lambda: None)
        self.app.get("/health_generate")(self.health_generate)
        self.app.get("/metrics")(lambda: [{"iter": 0}])  # statistics of its steps, as JSON
        self.app.post("/v1/completions")(self.openai_completion)
        self.app.post("/v1/chat/completions")(self.openai_chat)
        if generator.args.return_perf_metrics:
            MultiProcessCollector(registry := prometheus_client.CollectorRegistry())
            self.app.mount("/prometheus/metrics", prometheus_client.make_asgi_app(registry))

    async def health_generate(self):
        """It calls the chat handler itself, so no middleware sees a body."""
        messages = [{"role": "user", "content": "hi"}]
        return await self.openai_chat(
            ChatCompletionRequest(model=self.model, messages=messages, max_tokens=1, temperature=0)
        )

    async def openai_completion(self, request: CompletionRequest):
        def choice(tokens):
            return {"text": self._text(tokens)} if request.detokenize else {"token_ids": tokens}

        prompts = [request.prompt] if isinstance(request.prompt, str) else request.prompt
        return await self._answer(request, prompts, choice)

    async def openai_chat(self, request: ChatCompletionRequest):
        prompt = self._tokenizer.apply_chat_template(request.messages, tokenize=False)
        key = "delta" if request.stream else "message"
        return await self._answer(request, [prompt], lambda t: {key: {"content": self._text(t)}})

    def _text(self, tokens):
        return self._tokenizer.decode(tokens, skip_special_tokens=True)

    async def _answer(self, request, prompts, choice):
        try:
            params = request.to_sampling_params(len(self._tokenizer))  # one for all the prompts
            promises = [
                self.generator.generate_async(
                    inputs=prompt, sampling_params=params, streaming=request.stream
                )
                for prompt in prompts
            ]
            if request.stream:
                return StreamingResponse(_events(promises, choice), media_type="text/event-stream")
            return {"choices": [choice(await _output(s)) for p in promises for s in p]}
        except Exception as error:
            return JSONResponse({"object": "error", "message": str(error), "code": 400}, 400)


async def _tokens(sequence):
    sent = 0
    while not sequence.is_done or sent < len(sequence.output):
        if sent < len(sequence.output):
            yield sequence.output[sent]
            sent += 1
        else:
            await asyncio.sleep(0.02)
    if sequence.error:
        raise RuntimeError(sequence.error)


async def _output(sequence):
    return [token async for token in _tokens(sequence)]


async def _events(promises, choice):
    sequences = [sequence for promise in promises for sequence in promise]
    try:
        for sequence in sequences:
            async for token in _tokens(sequence):
                yield f"data: {json.dumps({'choices': [choice([token])]})}\n\n"
        yield "data: [DONE]\n\n"
    finally:
        for sequence in sequences:  # when a client leaves, no callback is told
            sequence.max_tokens = 0
