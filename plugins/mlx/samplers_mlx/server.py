"""Runs `mlx_lm.server` with chains: `python -m samplers_mlx.server MODEL [its own arguments]`."""

from __future__ import annotations

import functools
import os
import sys
from http.server import ThreadingHTTPServer
from typing import Any

import mlx.core as mx
import prometheus_client
from mlx_lm import server
from prometheus_client.multiprocess import MultiProcessCollector

from samplers import SamplerError
from samplers.toolkit.serving import Config, report_early_endings
from samplers_mlx.front import MlxFront
from samplers_mlx.handler import Handler
from samplers_mlx.prompt_cache import PromptCache
from samplers_mlx.provider import Provider
from samplers_mlx.responses import Responses


class _HttpServer(ThreadingHTTPServer):
    request_queue_size = 1024  # with the default of 5, a crowd's connections are reset


def main() -> None:
    """Run mlx-lm's own command, with our parts in the place of its private ones."""
    server.ModelProvider = Provider
    server._make_sampler = lambda args, _: args.hooks.sampler
    server._make_logits_processors = lambda args: args.hooks.processors
    sys.argv.insert(1, "--model")
    try:
        server.run = functools.partial(_run, Config.from_environment())
        server.main()
    except SamplerError as error:
        sys.exit(f"samplers: {error}")


def _run(config: Config, host: str, port: int, provider: Provider) -> None:
    """Take the place of mlx-lm's `run`, which ignores its handler class."""
    report_early_endings()
    responses = Responses(provider, PromptCache(provider.cli_args))
    if mx.distributed.init().rank() != 0:
        responses.join()
        return
    try:
        provider.has_tried.wait()
        if not provider.width:
            raise SamplerError(f"mlx-lm could not load {provider.cli_args.model}; see its log.")
        front = MlxFront(config, provider.tokenizer, provider.cli_args)
        handler = functools.partial(Handler, front=front, registry=_registry())
        server._run_http_server(host, port, responses, _HttpServer, handler)
    finally:
        responses.stop_and_join()  # or its thread would keep the process alive


def _registry() -> Any:
    if not os.environ.get("PROMETHEUS_MULTIPROC_DIR"):
        return prometheus_client.REGISTRY
    registry = prometheus_client.CollectorRegistry()
    MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return registry


if __name__ == "__main__":
    main()
