"""The tests that every server inherits, which start it by `samplers serve`."""

import contextlib
import json
import random
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import httpx
import numpy as np
import pytest

import samplers
from samplers.chain.registry import known_samplers

from . import cases, checks, grammar_rules, history_rules, languages, model, processes, tokens
from .driver import Reply, Request

API_KEY = "a key for the tests"
REQUIRED = 'ban(["Z"])'
FORBIDDEN, NOT_ALLOWED = "top_a", "p_less"
COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"
ONLY = 'logit_bias({{"{}": 99}})'.format
CONFIG = f"""
presets:
  own_top_a: top_a(0.3)
  own_p_less: p_less()
  only_q: '{ONLY("q")}'
  flat: {{logit_bias: {{"w": 99}}}}
  from_file: presets/only_e.json
default: only_q
require: '{REQUIRED}'
allow: {json.dumps(sorted(known_samplers().keys() - {NOT_ALLOWED}))}
forbid: [{FORBIDDEN}]
max_cost: 150
max_body_bytes: 2000000
"""
_AS_PRESETS = {"top_a(0.3)": "own_top_a", "p_less()": "own_p_less", "": "temperature(1)"}


class Server:
    """Talks to a running server. A subclass says how its engine is started and gives token ids."""

    engine = ""
    arguments = ()
    body = {}  # noqa: RUF012  (what every request adds)
    has_api_key = True

    def __init__(self, folder):
        self.port, self.log, self.trace = processes.free_port(), folder / "log", folder / "trace"
        self.url, headers = f"http://127.0.0.1:{self.port}", {"Authorization": f"Bearer {API_KEY}"}
        self.http = httpx.Client(base_url=self.url, timeout=600, trust_env=False, headers=headers)

    def variables(self, folder):
        return {}

    def tokens_of(self, choice):
        """Return a reply's ids, with the end token if that is what stopped it."""
        return choice["token_ids"]

    def is_up(self):
        with contextlib.suppress(httpx.TransportError):
            return self.http.get("/health").is_success
        return False

    def body_for(self, route=COMPLETIONS, text="Once", **fields):
        given = {"prompt": text}
        if route == CHAT:
            given = {"messages": [{"role": "user", "content": text}]}
        return {**self.body, **given, "max_tokens": 4, **fields}

    def post(self, route=COMPLETIONS, **fields):
        return self.http.post(route, json=self.body_for(route, **fields))

    def output(self, request, **fields):
        fields = {"samplers": _AS_PRESETS.get(request.chain, request.chain), **fields}
        fields |= {} if request.seed is None else {"seed": request.seed}
        response = self.post(text=request.text, max_tokens=request.max_tokens, **fields)
        assert response.is_success, response.text
        return self.tokens_of(response.json()["choices"][0])

    def metric(self, name, **labels):
        inside = ",".join(f'{key}="{value}"' for key, value in labels.items())
        line = re.escape(f"samplers_{name}" + f"{{{inside}}}" * bool(labels))
        page = self.http.get("/metrics", headers={"Accept": "text/plain"}, follow_redirects=True)
        return sum(map(float, re.findall(rf"^{line} (\S+)$", page.text, re.M)))


@contextlib.contextmanager
def serving(kind, model_folder, folder):
    (folder / "presets").mkdir()
    (folder / "presets" / "only_e.json").write_text('{"logit_bias": {"e": 99}}')
    (folder / "config.yaml").write_text(CONFIG)
    server = kind(folder)
    command = [Path(sys.executable).with_name("samplers"), "serve", model_folder]
    command += ["--engine", server.engine, "--config", folder / "config.yaml"]
    command += ["--port", str(server.port), "--", *server.arguments]
    with processes.running(server, command, server.variables(folder)):
        yield server


def text_of(response):
    """Return the text of a reply, whether it was streamed or not."""
    assert response.is_success, response.text
    lines = re.findall(r"^data: (\{.*)$", response.text, re.M) or [response.text]
    choices = [choice for line in lines for choice in json.loads(line)["choices"]]
    parts = (
        c.get("text") or (c.get("message") or c.get("delta") or {}).get("content") for c in choices
    )
    return "".join(filter(None, parts))


def chain_of(response):
    return unquote(response.raise_for_status().headers["X-Samplers-Chain"])


def as_run(request):
    chain = " | ".join(filter(None, [REQUIRED, request.chain]))
    return Request(chain, request.text, request.max_tokens, request.seed)


def best_tokens(request):
    """Return the oracle's greedy output, which is the same for every engine."""
    output = []
    while len(output) < request.max_tokens and tokens.END not in output:
        *_, last = checks.steps(as_run(request), [*output, 0])
        output.append(int(np.argmax(checks.expected(*last))))
    return output


def assert_rises(server, by, ask, name, **labels):
    before = server.metric(name, **labels)
    ask()
    for _ in range(600):  # an engine may show its metrics a little late
        if (after := server.metric(name, **labels)) >= before + by:
            break
        time.sleep(0.1)
    assert after == before + by


REFUSALS = {
    "a bad argument": ({"samplers": "min_p(2)"}, "min_p: p must be", "invalid"),
    "a bad setting": ({"dry_multiplier": "x"}, "dry_multiplier", "invalid"),
    "an unknown preset": ({"samplers": "only_z | top_k(1)"}, "Did you mean 'only_q'", "invalid"),
    "an id past the vocabulary": ({"samplers": "ban([[9999]])"}, f"below {tokens.SIZE}", "invalid"),
    "forbidden text": ({"samplers": "top_a(0.3)"}, "requests use top_a", "forbidden"),
    "a forbidden setting": ({"top_a": 0.3}, "requests use top_a", "forbidden"),
    "beside a preset": ({"samplers": "own_top_a | top_a(0.3)"}, "requests use top_a", "forbidden"),
    "not allowed": ({"samplers": "p_less()"}, "requests use p_less", "forbidden"),
    "too costly": ({"samplers": " | ".join(["tail_free(0.9)"] * 3)}, "max_cost is 150", "cost"),
    "no room": ({"samplers": " | ".join(["temperature(2)"] * 64)}, "every request", "unsupported"),
}
EVERY_FORM = pytest.mark.parametrize(
    ("route", "stream"), [(route, s) for route in (COMPLETIONS, CHAT) for s in (False, True)]
)


class OverHttp:
    """A subclass sets `SERVER` to its kind of `Server`."""

    SERVER = Server

    @pytest.fixture(scope="class")
    @classmethod
    def served(cls, tmp_path_factory):
        model_folder = model.write(tmp_path_factory.mktemp("model"))
        with serving(cls.SERVER, model_folder, tmp_path_factory.mktemp("served")) as server:
            yield server

    def test_it_logs_what_is_loaded(self, served):
        [line] = re.findall("^samplers: serving .*", served.log.read_text(), re.M)
        assert all(part in line for part in (served.engine, "only_q", REQUIRED, "max_cost: 150"))

    def test_the_conformance_cases(self, served):
        with ThreadPoolExecutor(16) as pool:
            outputs = list(pool.map(served.output, cases.CASES))
        for case, output in zip(cases.CASES, outputs, strict=True):
            checks.assert_conforms(as_run(case), Reply(output))

    def test_a_greedy_body_gives_the_tokens_that_it_gives_in_every_engine(self, served):
        for request in *history_rules.REQUESTS[:3], Request(f"{languages.REGEX} | temperature(0)"):
            assert served.output(request) == best_tokens(request)
        flat = {"samplers": None, "temperature": 0, "repeat_penalty": 3, "dry_multiplier": 2}
        request = Request("repetition_penalty(3) | dry(2) | temperature(0)", cases.LOOP, 8)
        assert served.output(request, **flat, logit_bias=[[40, False]]) == best_tokens(request)

    @EVERY_FORM
    def test_chain_text_and_the_header(self, served, route, stream):
        response = served.post(
            route, samplers=f'{ONLY("x")} | dry(0.01, breakers=["é"])', stream=stream
        )
        assert text_of(response) == "xxxx"
        assert chain_of(response) == f'{REQUIRED} | {ONLY("x")} | dry(0.01, breakers=["é"])'

    @EVERY_FORM
    def test_llamacpps_flat_fields(self, served, route, stream):
        fields = {"logit_bias": [["y", 99]], "dry_multiplier": 0.01, "temperature": 3}
        response = served.post(route, **fields, stream=stream)
        assert text_of(response) == "yyyy"
        assert all(part in chain_of(response) for part in ("dry(0.01)", "temperature(3)"))

    def test_llamacpps_json_schema(self, served):
        response = served.post(CHAT, json_schema={"enum": [123]}, max_tokens=9)
        assert text_of(response) == "123"

    def test_the_header_is_cut_to_a_kilobyte(self, served):
        chain = samplers.parse(f"xtc(0, protect={['é' * 60] * 9})")
        value = served.post(samplers=str(chain)).headers["X-Samplers-Chain"]
        assert 1018 < len(value) <= 1024
        assert f"{REQUIRED} | {chain}".startswith(unquote(value, errors="strict"))

    @pytest.mark.parametrize(
        ("fields", "text"),
        [
            ({}, "qqqq"),
            ({"samplers": "flat", "top_k": 5}, "wwww"),
            ({"samplers": "from_file"}, "eeee"),
            ({"samplers": "flat | logit_bias({'k': 200})"}, "kkkk"),
            ({"samplers": "only_q | own_top_a | temperature(0.7)"}, "qqqq"),
        ],
        ids=str,
    )
    def test_presets_and_the_default(self, served, fields, text):
        assert text_of(served.post(**fields)) == text

    @pytest.mark.parametrize(
        "fields",
        [
            {"samplers": ONLY("Z")},
            {"samplers": "", "logit_bias": {str(tokens.IDS["Z"]): 99}},
            {"temperature": 0, "logit_bias": {str(tokens.IDS["Z"]): 99}},
            {"tools": [{"type": "function", "function": {"name": "f"}}], "tool_choice": "none"},
        ],
        ids=["own chain", "opting out", "plain fields", "tools"],
    )
    def test_nobody_opts_out_of_the_required_chain(self, served, fields):
        response = served.post(CHAT, **fields)
        assert chain_of(response).startswith(REQUIRED)
        assert "Z" not in text_of(response)

    @pytest.mark.parametrize(("fields", "message", "cause"), REFUSALS.values(), ids=REFUSALS)
    def test_a_refusal_names_its_cause(self, served, fields, message, cause):
        def ask():
            for route, stream in (COMPLETIONS, False), (CHAT, True):
                response = served.post(route, **fields, stream=stream)
                assert response.status_code == 400
                assert message in response.json()["error"]["message"]

        assert_rises(served, 2, ask, "refusals_total", cause=cause)

    def test_max_cost_and_max_body_bytes(self, served):
        assert served.post(samplers="tail_free(0.9) | tail_free(0.8)").is_success
        response = served.post(samplers="top_k(1)", user="x" * 2_000_000)
        assert (response.status_code, "max_body_bytes" in response.text) == (413, True)

    def test_the_listing(self, served):
        listing = served.http.get("/v1/samplers").json()
        assert {"min_p", "dry"} < listing["samplers"].keys()
        assert listing["samplers"].keys().isdisjoint([FORBIDDEN, NOT_ALLOWED])
        assert listing["presets"]["from_file"] == listing["presets"]["flat"].replace("w", "e")
        policy = [listing[key] for key in ("default", "require", "forbid", "max_cost")]
        assert policy == [ONLY("q"), REQUIRED, [FORBIDDEN], 150]

    def test_the_api_key_comes_first(self, served):
        stranger = httpx.Client(base_url=served.url, trust_env=False)
        responses = stranger.get("/v1/samplers"), stranger.post(CHAT, json={"samplers": "?"})
        statuses = [response.status_code for response in responses]
        assert statuses == ([401, 401] if served.has_api_key else [200, 400])

    def test_the_metrics(self, served):
        ask = partial(served.post, samplers="only_q | eta(0.0123)")
        assert_rises(served, 1, ask, "requests_total", sampler="eta")
        assert_rises(served, 1, ask, "preset_requests_total", preset="only_q")
        assert_rises(served, 1, ask, "prepare_seconds_count")
        ask = partial(served.post, samplers=grammar_rules.DEAD_END, max_tokens=9)
        assert_rises(served, 1, ask, "early_endings_total", cause="grammar_failed")

    def test_a_crowd_of_good_bad_and_cancelled_requests(self, served):
        def as_alone(request, alone):
            assert served.output(request) == alone

        def refused(fields):
            assert served.post(**fields).status_code == 400

        def cancelled(chain):
            body = served.body_for(
                samplers=f"{chain} | min_length(200)", max_tokens=200, stream=True
            )
            with served.http.stream("POST", COMPLETIONS, json=body) as response:
                assert any(line.startswith("data:") for line in response.iter_lines())

        def hostile(fields):
            with contextlib.suppress(httpx.TransportError):  # the engine's answer is its own affair
                served.post(**fields)

        good = [Request(r.chain, r.text, 6) for r in history_rules.REQUESTS[:3]]
        jobs = [partial(as_alone, request, best_tokens(request)) for request in good] * 4
        jobs += [partial(refused, fields) for fields, _, _ in REFUSALS.values()]
        jobs += [partial(cancelled, chain) for chain in ("dry(1)", 'regex("[a-z]*")', "xtc(1)")] * 2
        jobs += [
            partial(hostile, fields)
            for fields in (
                {"samplers": grammar_rules.DEAD_END},
                {"samplers": "mirostat()", "seed": -(2**70)},
                {"samplers": "", "top_k": 10**6, "temperature": 1},
                {"samplers": "", "logit_bias": {"999999999999": 1}},
                {"samplers": "top_k(1)", "stop": [5, None, ""]},
                {"samplers": "top_k(1)", "text": ""},
            )
        ]
        random.Random(0).shuffle(jobs)
        with ThreadPoolExecutor(len(jobs)) as pool:
            list(pool.map(lambda job: job(), jobs))
        assert served.is_up()
        assert text_of(served.post()) == "qqqq"
