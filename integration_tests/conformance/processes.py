"""Starts and stops an engine's server."""

import contextlib
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

from . import outside

ROOT = Path(__file__).parents[2]
PATIENCE = 600  # seconds; it only keeps a server that hangs from hanging the tests


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def running(server, command, variables):
    """`server` has `is_up()`, and the paths `log` and `trace`. The process sees the tests and the
    tutorial's package."""
    paths = os.pathsep.join(
        [str(ROOT), outside.folder(), *filter(None, [os.environ.get("PYTHONPATH")])]
    )
    env = {**os.environ, "PYTHONPATH": paths, "SAMPLERS_TRACE": str(server.trace), **variables}
    with server.log.open("w") as log:
        process = subprocess.Popen(command, env=env, stdout=log, stderr=log, start_new_session=True)
    server.process_id = process.pid
    try:
        deadline = time.monotonic() + PATIENCE
        while not server.is_up():
            if process.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"No server started:\n{server.log.read_text()[-8000:]}", pytrace=False)
            time.sleep(0.5)
        yield
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(20)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # its workers
        process.wait()
