"""`samplers doctor`: reports what is installed, whether it works, and how fast it is."""

from __future__ import annotations

import argparse
import importlib.metadata
import importlib.util
import platform
from collections.abc import Callable

from samplers import backends, hooks
from samplers.chain.registry import known_samplers
from samplers.commands.backend_check import CHAINS, check, check_in_child
from samplers.errors import SamplerError
from samplers.toolkit.command_line.generating import default_engine
from samplers.toolkit.command_line.printing import printable
from samplers.toolkit.command_line.progress import waiting

_PACKAGES = ("samplers", "numpy", "numba", "torch", "triton")
_VOCAB = 151_936


def configure(parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], None]:
    """List plugins, engines and backends, check them, and time a few chains on this machine."""
    return _run


def _run(options: argparse.Namespace) -> None:
    print(f"Python {platform.python_version()} on {platform.system()} {platform.machine()}")
    print("Packages:", ", ".join(map(_with_version, _PACKAGES)))
    engines = sorted(hooks.engines(), key=lambda name: name != default_engine())
    print("Engines:", ", ".join(map(_with_version, engines)) or "none")
    for collect in known_samplers, hooks.backends, hooks.dialects, hooks.commands:
        collect()
    loaded, faults = hooks.plugins()
    print("Plugins:", ", ".join(loaded), *(f"\n  {printable(fault)}" for fault in faults))
    usable: set[str] = set()
    with waiting("looking for a GPU"):
        devices = _devices()
    for name, device in devices.items():
        print(f"\n{name}", flush=True)
        faults += _examine(device, usable)
    if (named := backends.chosen_name(None)) and named not in usable:
        faults.append(f"SAMPLERS_BACKEND names {named}, which runs on no device here.")
    if faults:
        raise SamplerError(f"Faults found: {len(faults)}. {faults[0]}")


def _with_version(package: str) -> str:
    try:
        return f"{package} {importlib.metadata.version(package)}"
    except importlib.metadata.PackageNotFoundError:
        return f"{package} (not installed)"


def _devices() -> dict[str, str | None]:
    """Return torch's name for each device, by its description. The CPU is tried with NumPy."""
    devices: dict[str, str | None] = {"CPU": None}
    if importlib.util.find_spec("torch"):
        import torch

        if torch.cuda.is_available():
            device = f"cuda:{torch.cuda.current_device()}"
            devices[f"{torch.cuda.get_device_name()} ({device})"] = device
    return devices


def _examine(device: str | None, usable: set[str]) -> list[str]:
    """Print what each backend does on one device and which to use, and return the faults.

    The names of the backends that run there are added to `usable`.
    """
    named, known = backends.chosen_name(None), hooks.backends()
    faults, times, default = [], {}, None
    for name in sorted(known, key=lambda name: -known[name].priority):
        with waiting(f"checking the {name} backend"):
            if device and name == "cuda":
                found = check_in_child(name, device, _VOCAB)
            else:
                found = check(name, device, _VOCAB)
        print(f"  {name}", end="")
        if found.refusal:
            print(f": not used; it {printable(found.refusal)}")
            # A backend that nothing would choose may be broken, as `cuda` is on an old GPU.
            if found.is_broken and (default is None or name == named):
                faults.append(f"The {name} backend {found.refusal}.")
            continue
        default = default or name
        usable.add(name)
        print(" (default)" if name == default else "")
        for chain, seconds, agrees in zip(CHAINS, found.seconds, found.agrees, strict=True):
            faults += [] if agrees else [f"The {name} backend disagrees with array on {chain}"]
            print(f"    {seconds * 1e6:8.1f} μs a row  {'ok' if agrees else 'WRONG'}  {chain}")
        if all(found.agrees):
            times[name] = sum(found.seconds)
    if device and times:
        best = min(times, key=times.__getitem__)
        how = "It is the default." if best == default else f"Set SAMPLERS_BACKEND={best}."
        print(f"  Use {best}, the fastest that passed. {how}")
    return faults
