"""Starts and stops `vllm serve`."""

import contextlib
import json
import sys
from pathlib import Path

from integration_tests.conformance import processes, tokens
from integration_tests.vllm.client import Server

PRESETS = {
    "mark": 'watermark("test")',
    "creative": "min_p(0.05) | temperature(1.5)",
    "flat": {"top_a": 0.3},
}
DEFAULT = 'logit_bias({"z": 3}) | top_k(20)'
SLOTS = 16
MARKERS = {"reasoning_start_str": "<think>", "reasoning_end_str": "</think>"}

COMMON = [
    *("--host", "127.0.0.1", "--enforce-eager", "--dtype", "float32"),
    *("--served-model-name", Server.model),
    *("--logits-processors", "samplers_vllm:Processor"),
    *("--logprobs-mode", "processed_logprobs", "--max-logprobs", str(tokens.SIZE)),
    *("--max-num-seqs", str(SLOTS)),
    *("--worker-extension-cls", "integration_tests.vllm.inspection.Inspection"),
]
USUAL = [
    *("--middleware", "samplers_vllm.Middleware"),
    *("--additional-config", json.dumps({"samplers": {"presets": PRESETS, "default": DEFAULT}})),
    *("--enable-auto-tool-choice", "--tool-call-parser", "hermes"),
    *("--reasoning-parser", "deepseek_v3"),  # reasons only if a request asks for `thinking`
    *("--reasoning-config", json.dumps(MARKERS)),  # for vLLM's own `thinking_token_budget`
    *("--enable-prefix-caching", "--block-size", "32"),
]


@contextlib.contextmanager
def serve(model_folder, log_folder, *flags):
    port = processes.free_port()
    server = Server(f"http://127.0.0.1:{port}", log_folder / "server.log")
    command = [Path(sys.executable).with_name("vllm"), "serve", model_folder, "--port", str(port)]
    # This opens the route that calls `Inspection`.
    with processes.running(server, [*command, *COMMON, *flags], {"VLLM_SERVER_DEV_MODE": "1"}):
        yield server
