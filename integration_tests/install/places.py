"""New virtual environments, which see nothing of the checkout."""

import os
import subprocess
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


class Place:
    """An environment in `folder`, which is also where its commands run."""

    def __init__(self, folder):
        assert ROOT not in folder.resolve().parents, "the temporary folder is inside the checkout"
        self.folder = folder
        venv.create(folder / "venv", with_pip=True, symlinks=True)

    def attempt(self, program, *arguments):
        variables = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "NUMBA_"))}
        command = [self.folder / "venv/bin" / program, *arguments]
        return subprocess.run(
            command, cwd=self.folder, env=variables, capture_output=True, text=True, timeout=1800
        )

    def run(self, program, *arguments):
        done = self.attempt(program, *arguments)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def install(self, requirement):
        self.run("pip", "install", "--no-compile", requirement)
