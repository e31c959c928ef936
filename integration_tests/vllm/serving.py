"""Starts and stops `vllm serve`."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from integration_tests.conformance import tokens
from integration_tests.vllm.client import Server

PRESETS = {"creative": "min_p(0.05) | temperature(1.5)", "flat": {"top_a": 0.3}}
DEFAULT = 'logit_bias({"z": 3}) | top_k(20)'
SLOTS = 16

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
    *("--enable-prefix-caching", "--block-size", "32"),
]
PATIENCE = 600  # seconds; it only keeps a server that hangs from hanging the tests


@contextlib.contextmanager
def serve(model_folder, log_folder, *flags):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = Server(f"http://127.0.0.1:{port}", log_folder / "server.log")
    command = [Path(sys.executable).with_name("vllm"), "serve", model_folder, "--port", str(port)]
    paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    # Both are for `Inspection`: where to import it from, and the route that calls it.
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "VLLM_SERVER_DEV_MODE": "1"}
    env["SAMPLERS_TRACE"] = str(server.trace)
    with server.log.open("w") as log:
        process = subprocess.Popen(
            [*command, *COMMON, *flags], env=env, stdout=log, stderr=log, start_new_session=True
        )
    try:
        deadline = time.monotonic() + PATIENCE
        while not server.is_up():
            if process.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"vLLM did not start:\n{server.log.read_text()[-8000:]}", pytrace=False)
            time.sleep(0.5)
        yield server
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(20)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # its workers
        process.wait()
