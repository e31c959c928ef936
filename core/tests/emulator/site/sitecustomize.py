"""Gives every Python process under `ci/emulate` the emulator's modules, when it asks for ours."""

import importlib.util
import sys
from pathlib import Path

_EMULATOR = Path(__file__).parents[1]
MODULES = {
    "emulator": _EMULATOR / "__init__.py",
    "samplers.backends.cuda.gpu": _EMULATOR / "gpu.py",
    "samplers.backends.cuda.nvrtc": _EMULATOR / "nvrtc.py",
}


class _Finder:
    @staticmethod
    def find_spec(name, path, target=None):
        if name not in MODULES:
            return None
        return importlib.util.spec_from_file_location(name, MODULES[name])


sys.meta_path.insert(0, _Finder)
