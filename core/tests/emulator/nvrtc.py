"""Takes the place of `samplers.backends.cuda.nvrtc`: the machine code is a library for the CPU."""

import tempfile
from pathlib import Path

import emulator

_CHECKS = {
    "": ["-O2"],
    "thread": ["-O1", "-fsanitize=thread"],
    "address": [
        *("-O1", "-fsanitize=address,bounds,alignment,signed-integer-overflow"),
        *("-fno-sanitize-recover=all", "--param=asan-stack=0"),
    ],
}


def version():
    return f"emulator {emulator.digest()}"


def compile(files, main, architecture):
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text, "utf-8")
        Path(folder, "device.cuh").write_text('#include "emulated_device.h"\n')
        # A GPU's compiler takes no notice of the types through which memory is reached.
        options = (
            "-ffp-contract=off",
            "-fno-strict-aliasing",
            "-fno-math-errno",
            "-fvisibility=hidden",
        )
        includes = f"-I{folder}", f"-I{emulator.HERE}", f'-DMAIN="{main}"'
        checks = _CHECKS[emulator.SANITIZER]
        return emulator.compiled(*options, *checks, *includes, emulator.HERE / "entry.cpp")
