"""The hooks through which packages add to the library. The built-in parts use them too.

A package names a module in the entry point group `samplers`. That module is imported whenever the
library is used, so it must not import an engine, torch or numba at its top.

The hooks for backends, dialects, forms, engines and servers are provisional: what they pass may
change.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import pluggy

from samplers.errors import SamplerError, warn

hookimpl = pluggy.HookimplMarker("samplers")
_hookspec = pluggy.HookspecMarker("samplers")
_faults: list[str] = []


class Engine(NamedTuple):
    """An engine as `register_engines` describes it."""

    generate: Callable[..., list[int]]
    rank: Callable[[], int] = lambda: 0


class Launch(NamedTuple):
    """What `samplers serve` was asked to start."""

    model: str
    host: str
    port: int
    arguments: list[str]  # the engine's own


class Server(NamedTuple):
    """An engine's server as `register_servers` describes it."""

    package: str
    command: Callable[[Launch], list[str]]


class _Hooks:
    @_hookspec
    def register_samplers(self, register: Callable[..., None]) -> None:
        """Call `register(cls)` for each `Sampler` subclass, to give it its name in chain text."""

    @_hookspec
    def register_backends(self, register: Callable[..., None]) -> None:
        """Call `register(name, backend)` for each backend."""

    @_hookspec
    def register_dialects(self, register: Callable[..., None]) -> None:
        """Call `register(dialect)` for each `Dialect`: how one tool's settings are read."""

    @_hookspec
    def register_forms(self, register: Callable[..., None]) -> None:
        """Call `register(form)` for each `Form`: a way of writing settings that is not flat.

        Forms are tried in the order of their registration. A server never tries them on a request.
        """

    @_hookspec
    def register_engines(self, register: Callable[..., None]) -> None:
        """Call `register(name, generate, rank)` for each engine that `samplers generate` can drive.

        `generate(prompt, *, model, chain, seed, max_tokens, write)` passes the completion to
        `write`, piece by piece, and returns its token ids. `rank()` says how well the engine suits
        what is installed: the highest is the default. It may be left out, for a rank of 0.
        """

    @_hookspec
    def register_servers(self, register: Callable[..., None]) -> None:
        """Call `register(name, package, command)` for each server that `samplers serve` can start.

        It counts as installed if Python finds `package`. `command(launch)` returns the arguments
        for Python. The server finds the operator's config in `SAMPLERS_CONFIG`.
        """

    @_hookspec
    def register_commands(self, register: Callable[..., None]) -> None:
        """Call `register(name, configure)` for each subcommand of `samplers`.

        `configure(parser)` adds the command's options to an `argparse` parser and returns the
        function that runs it, given the parsed options. Its docstring is the command's help.
        """


@functools.cache
def backends() -> dict[str, Any]:
    return collect("register_backends")


@functools.cache
def dialects() -> dict[str, Any]:
    return collect("register_dialects", lambda dialect: (dialect.name, dialect))


@functools.cache
def forms() -> dict[str, Any]:
    return collect("register_forms", lambda form: (form.name, form))


@functools.cache
def engines() -> dict[str, Engine]:
    return collect("register_engines", lambda name, *parts: (name, Engine(*parts)))


@functools.cache
def servers() -> dict[str, Server]:
    return collect("register_servers", lambda name, *parts: (name, Server(*parts)))


@functools.cache
def commands() -> dict[str, Callable[..., Callable[..., None]]]:
    return collect("register_commands")


def plugins() -> tuple[list[str], list[str]]:
    """Return the plugins that loaded, and what went wrong with any in the hooks called so far."""
    return [name for name, _ in _manager().list_name_plugin()], list(_faults)


@functools.cache
def _manager() -> pluggy.PluginManager:
    from importlib.metadata import entry_points

    manager = pluggy.PluginManager("samplers")
    manager.add_hookspecs(_Hooks)
    points = sorted(entry_points(group="samplers"), key=_load_order)
    if not points:
        raise SamplerError("samplers finds its parts by entry points: install it with pip.")
    for point in points:
        try:
            manager.register(point.load(), point.value)
        except Exception as error:
            _warn(point.value, f"failed to load: {error!r}")
    return manager


def _load_order(point: Any) -> tuple[bool, bool]:
    """Return a sort key that loads the core first, and then our own plugins.

    They thus keep their names if another plugin registers the same.
    """
    return point.dist.name != "samplers", not point.value.startswith("samplers.")


def collect(hook: str, entry: Callable[..., Any] = lambda name, value: (name, value)) -> Any:
    """Return what the plugins register, by name. A plugin's fault does not stop the others."""
    found: dict[str, Any] = {}

    def register(plugin: str, *args: Any) -> None:
        name, value = entry(*args)
        if found.setdefault(name, value) != value:
            _warn(plugin, f"registers {name!r}, which is taken; the first one is kept")

    for plugin in getattr(_manager().hook, hook).get_hookimpls():
        try:
            plugin.function(functools.partial(register, plugin.plugin_name))
        except Exception as error:
            _warn(plugin.plugin_name, f"failed in {hook}: {error!r}")
    return found


def _warn(plugin: str, what: str) -> None:
    _faults.append(f"The samplers plugin {plugin} {what}")
    warn(_faults[-1])
