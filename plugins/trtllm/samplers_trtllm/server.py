"""Runs the engine's own `trtllm-serve` with chains. It takes that command's arguments."""

from __future__ import annotations

import sys
from typing import Any

from samplers import SamplerError
from samplers.toolkit.serving import Config, asgi
from samplers_trtllm import engine_args, scraping
from samplers_trtllm.front import TrtllmFront


def main(arguments: list[str]) -> None:
    """Serve until stopped. No option of the engine reaches its `LLM`, so two names are wrapped."""
    config = Config.from_environment()
    config.intake()  # a mistake in it must show before the model loads
    if "--grpc" in arguments:
        raise SamplerError("TensorRT-LLM's gRPC server cannot run chains. Leave out --grpc.")

    from tensorrt_llm.commands import serve

    launch, build = serve.launch_server, serve.OpenAIServer

    def launch_server(host: str, port: int, llm_args: Any, *args: Any, **kwargs: Any) -> Any:
        engine_args.prepare(llm_args)
        print("samplers: the overlap scheduler is off: it hides the newest token", file=sys.stderr)
        return launch(host, port, llm_args, *args, **kwargs)

    def build_server(*args: Any, **kwargs: Any) -> Any:
        server = build(*args, **kwargs)
        llm = getattr(server, "generator", None) or server.llm  # its name up to 1.2
        engine_args.check_built(llm)
        front = TrtllmFront(config, llm)
        llm.generate_async = front.wrapping(llm.generate_async)
        scraping.install(server.app)
        asgi.install(server.app, front)
        return server

    serve.launch_server, serve.OpenAIServer = launch_server, build_server
    serve.main(["serve", *arguments], prog_name="trtllm-serve")


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except SamplerError as error:
        sys.exit(f"samplers: {error}")
