"""Talks to a running server, through the `openai` client."""

import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import openai

from integration_tests.conformance import tokens
from integration_tests.conformance.driver import Reply

DROPPED = -9999  # JSON has no -inf


class Server:
    model = "tiny"

    def __init__(self, url, log):
        self.url, self.log, self.trace = url, log, log.with_name("trace.jsonl")
        self.http = httpx.Client(base_url=url, timeout=600, trust_env=False)
        self.client = openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0)

    def is_up(self):
        try:
            return self.http.get("/health").is_success
        except httpx.TransportError:
            return False

    def metric(self, name):
        lines = re.findall(rf"^vllm:{name}{{.*}} (\S+)$", self.http.get("/metrics").text, re.M)
        assert lines, f"vLLM has no metric {name}"
        return sum(map(float, lines))

    def requests_held(self):
        """By all the adapter's batches in the first worker."""
        response = self.http.post("/collective_rpc", json={"method": "requests_held"})
        return sum(response.raise_for_status().json()["results"][0])

    def complete(self, request, stream=False, **fields):
        """The request's prompt, length and seed. Only `fields` ask for a chain."""
        return self.client.completions.create(
            model=self.model,
            prompt=request.prompt,
            max_tokens=request.max_tokens,
            seed=request.seed,
            stream=stream,
            extra_body={"return_token_ids": True, **fields},
        )

    def replies(self, request, **fields):
        """As `complete`, with every token's log-probability at every step."""
        whole_rows = {"logprobs": tokens.SIZE, "return_tokens_as_token_ids": True}
        return [_reply(choice) for choice in self.complete(request, **whole_rows, **fields).choices]

    def reply(self, request, **fields):
        [reply] = self.replies(request, **fields)
        return reply

    def engine(self, requests):
        """The conformance suite's driver."""
        with ThreadPoolExecutor(len(requests)) as pool:
            return list(pool.map(lambda r: self.reply(r, vllm_xargs=xargs(r)), requests))

    def chat(self, text="Hello", max_tokens=40, **fields):
        messages = [{"role": "user", "content": text}]
        return self.client.chat.completions.create(
            model=self.model,
            messages=messages,
            max_tokens=max_tokens,
            extra_body={"return_token_ids": True, **fields},
        )


def xargs(request):
    # The empty text asks for no chain at all, so the empty chain needs another spelling.
    return {"samplers": request.chain or "temperature(1)"}


def _reply(choice):
    rows = np.full((len(choice.token_ids), tokens.SIZE), -np.inf)
    for row, step in zip(rows, choice.logprobs.top_logprobs, strict=True):
        for name, logprob in step.items():
            if logprob > DROPPED:
                row[int(name.removeprefix("token_id:"))] = logprob
    return Reply(choice.token_ids, rows)
