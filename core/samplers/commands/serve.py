"""`samplers serve`: checks the config, and then becomes the engine's own server."""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable
from importlib.util import find_spec

from samplers import hooks
from samplers.errors import SamplerError
from samplers.toolkit.command_line import printable
from samplers.toolkit.command_line.progress import waiting

_METRICS_FOLDER = "PROMETHEUS_MULTIPROC_DIR"


def configure(parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], None]:
    """Start an engine's OpenAI-compatible server, in which every request can have a chain.

    Whatever follows `--` goes to the engine, as in `-- --tensor-parallel-size 2`.
    """
    add = parser.add_argument
    add("model", metavar="MODEL", help="a hub name or a folder")
    add("--engine", choices=sorted(hooks.servers()), help="default: the one that is installed")
    add("--config", metavar="FILE", help="presets and policy, as JSON or YAML")
    add("--host", default="127.0.0.1", metavar="H", help="default: %(default)s")
    add("--port", default=8000, type=int, metavar="P", help="default: %(default)s")
    parser.set_defaults(passed_on=[])
    return _run


def _run(options: argparse.Namespace) -> None:
    from samplers.toolkit.serving import CONFIG_VARIABLE, Config

    with waiting("checking the config"):
        config = Config.from_file(options.config) if options.config else Config.from_environment()
        intake, engine = config.intake(), _engine(options.engine)
    if options.config:
        os.environ[CONFIG_VARIABLE] = os.path.abspath(options.config)
    if not os.environ.get(_METRICS_FOLDER):  # through which workers' counts reach the front end
        os.environ[_METRICS_FOLDER] = tempfile.mkdtemp(prefix="samplers-metrics-")
    launch = hooks.Launch(options.model, options.host, options.port, options.passed_on)
    command = hooks.servers()[engine].command(launch)
    policy = intake.policy
    loaded = {
        "presets": ", ".join(intake.presets.chains),
        "default": intake.default,
        "require": intake.required,
        "allow": "all" if policy.allow is None else ", ".join(policy.allow),
        "forbid": ", ".join(policy.forbid),
        "max_cost": policy.max_cost,
    }
    summary = "; ".join(f"{key}: {value or 'none'!s:.200}" for key, value in loaded.items())
    line = (
        f"serving {options.model} with {engine} at http://{options.host}:{options.port}; {summary}"
    )
    print("samplers:", printable(line), file=sys.stderr, flush=True)
    print(f"samplers: starting {engine}, which can take minutes", file=sys.stderr, flush=True)
    # -P keeps the working folder off the path, as the engine's own script would.
    os.execv(sys.executable, [sys.executable, *["-P"] * (sys.version_info >= (3, 11)), *command])


def _engine(name: str | None) -> str:
    servers = hooks.servers()
    installed = [one for one, server in servers.items() if find_spec(server.package)]
    if name in installed or (name is None and len(installed) == 1):
        return name or installed[0]
    if name is not None:
        raise SamplerError(f"{name} is not installed: Python finds no {servers[name].package}.")
    if installed:
        raise SamplerError(f"{' and '.join(installed)} are installed. Choose one with --engine.")
    raise SamplerError(
        "No engine with a server is installed. Install samplers with its vllm or mlx extra, or "
        "beside SGLang or TensorRT-LLM."
    )
