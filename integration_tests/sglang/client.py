"""Talks to a running server."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np

from integration_tests.conformance import tokens
from integration_tests.conformance.driver import Reply

EMPTY = "temperature(1)"  # the empty text would ask for no chain at all
DROPPED = -1e30  # JSON has no -inf


class Server:
    def __init__(self, url, log):
        self.url, self.log = url, log
        self.trace, self.census = log.with_name("trace.jsonl"), log.with_name("census")
        self.http = httpx.Client(base_url=url, timeout=600, trust_env=False)
        self.metas = []  # of every reply

    def is_up(self):
        try:
            return self.http.get("/health").is_success
        except httpx.TransportError:
            return False

    def requests_held(self):
        """By the adapter, once the scheduler has come to rest."""
        for _ in range(2):  # the first answer may come before the adapter's own turn
            self.census.write_text("")
            for _ in range(6000):
                if self.census.read_text():
                    break
                time.sleep(0.02)
        return int(self.census.read_text())

    def body(self, request, top=None, **fields):
        """The request's prompt, length and seed. Only `fields` ask for a chain."""
        params = {"max_new_tokens": request.max_tokens, "sampling_seed": request.seed, **fields}
        return {"input_ids": request.prompt, "sampling_params": params, **(top or {})}

    def post(self, request, top=None, **fields):
        return self.http.post("/generate", json=self.body(request, top, **fields))

    def output(self, request, **fields):
        return self.post(request, **fields).raise_for_status().json()["output_ids"]

    def reply(self, request, top=None, **fields):
        """Unless it has a seed, with every token's log-probability at every step."""
        whole_rows = {"return_logprob": True, "token_ids_logprob": list(range(tokens.SIZE))}
        top = (top or {}) | (whole_rows if request.seed is None else {})
        response = self.post(request, top, **fields)
        assert response.is_success, response.text
        self.metas.append(response.json()["meta_info"])
        steps = response.json()["meta_info"].get("output_token_ids_logprobs", ())
        rows = [
            [-np.inf if one is None or one < DROPPED else one for one, *_ in step] for step in steps
        ]
        return Reply(response.json()["output_ids"], np.array(rows))

    def engine(self, requests):
        """The conformance suite's driver."""
        with ThreadPoolExecutor(len(requests)) as pool:
            return list(pool.map(lambda r: self.reply(r, **asking(r.chain or EMPTY)), requests))

    def chat(self, **fields):
        messages = [{"role": "user", "content": "Hello"}]
        body = {"model": "default", "messages": messages, "max_tokens": 8, **fields}
        return self.http.post("/v1/chat/completions", json=body)

    def completion(self, **fields):
        body = {"model": "default", "prompt": "Hello", "max_tokens": 8, **fields}
        return self.http.post("/v1/completions", json=body)


def asking(chain):
    return {"custom_params": {"samplers": chain}}


def events(response):
    lines = [line.removeprefix("data: ") for line in response.text.splitlines() if line]
    return [json.loads(line) for line in lines if line != "[DONE]"]
