"""The tutorial's package, installed as a stranger's would be."""

import atexit
import contextlib
import functools
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import oracle
from samplers import hooks
from samplers.chain.registry import known_samplers

from .cases import LOOP
from .driver import Request

PACKAGE = Path(__file__).parents[2] / "examples" / "my-samplers"
CASES = [
    Request(chain.format(name), LOOP, 6)
    for name in ("root_p", "root_p_by_hand")
    for chain in ("{}(0.1)", "dry(0.8) | temperature(2) | {}(0.1) | frequency_penalty(1)")
]


@functools.cache
def folder():
    """It holds the package, and is on no path yet."""
    target = tempfile.mkdtemp(prefix="my-samplers-")
    atexit.register(shutil.rmtree, target)
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", target]
    subprocess.run([*install, PACKAGE], check=True)
    return target


def root_p(sampler, x, request, nudge):
    p = oracle.softmax(x)
    return oracle.keep(x, (p >= sampler.p * p.max() ** 0.5) | oracle.best(x, 1))


@contextlib.contextmanager
def visible():
    """To this process, as if it had been there from the start."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder())
        patch.setattr(hooks, "_manager", functools.cache(hooks._manager.__wrapped__))
        for name in "root_p", "root_p_by_hand":
            patch.setitem(oracle.RULES, name, root_p)
        known_samplers.cache_clear()
        try:
            yield
        finally:
            known_samplers.cache_clear()
