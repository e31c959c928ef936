"""Starts and stops real SGLang on a CPU."""

import contextlib
import importlib.util
import json
import os
import sys
from pathlib import Path

from integration_tests.conformance import processes
from integration_tests.sglang.client import Server

PRESETS = {
    "mark": 'watermark("test")',
    "creative": "min_p(0.05) | temperature(1.5)",
    "flat": {"top_a": 0.3, "top_k": 30},
}
CONFIG = json.dumps({"presets": PRESETS})
ON_A_CPU = {
    "device": "cpu",
    "attention_backend": "torch_native",
    "dtype": "float32",
    "max_total_tokens": 8192,
    "max_running_requests": 32,
}


def variables(folder):
    models = Path(importlib.util.find_spec("sglang").origin).parent / "srt" / "models"
    cache = Path(sys.prefix) / "sglang-cache"
    return {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),  # ninja
        "SGLANG_USE_CPU_ENGINE": "1",
        "SGLANG_CPU_OMP_THREADS_BIND": "0|1",  # an entry for each rank
        "SGLANG_CACHE_DIR": str(cache),
        "SGLANG_JIT_CACHE_DIR": str(cache / "jit"),
        "TORCHDYNAMO_DISABLE": "1",
        "OMP_NUM_THREADS": "1",
        "PYTHONDONTWRITEBYTECODE": "",  # or every process compiles its imports again
        # SGLang imports every architecture at each start.
        "SGLANG_DISABLED_MODEL_ARCHS": ",".join({p.stem for p in models.glob("*.py")} - {"llama"}),
        # Nothing looks up the host's outside address, or listens on it.
        "SGLANG_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE": (folder / "store").as_uri(),
    }


@contextlib.contextmanager
def serve(model_folder, folder, *flags, **own_variables):
    port = processes.free_port()
    server = Server(f"http://127.0.0.1:{port}", folder / "server.log")
    command = [sys.executable, "-m", "integration_tests.sglang.launcher", *flags]
    options = {"model_path": model_folder, "host": "127.0.0.1", "port": port, **ON_A_CPU}
    command += [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    env = variables(folder) | {"RIG_CENSUS": str(server.census)} | own_variables
    with processes.running(server, command, env):
        yield server
