"""`trtllm-serve`, with the names and the order of events of commands/serve.py 000f4ba."""

import pkgutil

import click
import uvicorn
import yaml

from integration_tests.trtllm.double.openai_server import OpenAIServer
from tensorrt_llm import LLM


def launch_server(host, port, llm_args, tool_parser=None, middleware=()):
    del llm_args["backend"]
    server = OpenAIServer(generator=LLM(**llm_args), model=llm_args["model"])
    for name in middleware:
        server.app.middleware("http")(pkgutil.resolve_name(name))
    uvicorn.run(server.app, host=host, port=port, log_level="warning")


@click.group()
def main():
    pass


@main.command()
@click.argument("model")
@click.option("--host", default="localhost")
@click.option("--port", default=8000)
@click.option("--backend", default="pytorch")
@click.option("--config", "--extra_llm_api_options", type=click.File())
@click.option("--middleware", multiple=True)
def serve(model, host, port, backend, config, middleware):
    from_file = yaml.safe_load(config) if config else {}
    launch_server(host, port, {"model": model, "backend": backend, **from_file}, None, middleware)
