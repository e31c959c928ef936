"""`sglang.launch_server`, with two aids for tests. Each of SGLang's processes imports it anew."""

import gc
import os
import pkgutil
import runpy
from pathlib import Path

from sglang.srt.plugins.hook_registry import HookRegistry

import samplers


def take_census(*_):
    """If a test has left the file empty, write how many requests the adapter's batches hold."""
    path = Path(os.environ["RIG_CENSUS"])
    if path.exists() and not path.read_text():
        gc.unfreeze()  # what exists at the start is frozen, and hidden from `get_objects`
        batches = [one for one in gc.get_objects() if type(one) is samplers.Batch]
        path.write_text(str(sum(len(batch) - (None in batch) for batch in batches)))


HookRegistry.register("sglang.srt.managers.scheduler.Scheduler.on_idle", take_census)

if target := os.environ.get("RIG_WITHOUT"):  # as in a release that has moved it
    owner, _, name = target.rpartition(".")
    delattr(pkgutil.resolve_name(owner), name)

if __name__ == "__main__":
    runpy.run_module("sglang.launch_server", run_name="__main__")
