"""One session for each part in ci/matrix.py. `ci/test` installs nox and calls it."""

import atexit
import glob
import itertools
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nox

sys.path.insert(0, str(Path(__file__).parent))

from ci import environments, matrix

nox.options.default_venv_backend = "none"  # see ci/environments.py

NOTHING_SELECTED = 5  # pytest's status
IS_STRICT = bool(os.environ.get("FAIL_ON_UNEXPECTED_SKIP"))
rows = [["Part", "Python", "Release", "Result", "Time"], ["---"] * 5]


def add_session(part: matrix.Part) -> None:
    @nox.session(name=part.name, default=part in matrix.USUAL)
    def _(session: nox.Session) -> None:
        started, python, releases, result = time.monotonic(), "", "", "FAILED"
        try:
            environments.require_platform(part.platform)
            pythons = [environments.set_up(run.environment) for run in part.runs]
            python, releases = environments.python_release(pythons[0]), describe(part, pythons[0])
            statuses = {execute(session, *pair) for pair in zip(part.runs, pythons, strict=True)}
            # -k may well select from one run only.
            if statuses not in ({0}, {0, NOTHING_SELECTED}):
                session.error()
            result = "passed"
        except environments.Unavailable as reason:
            if IS_STRICT and not isinstance(reason, environments.OtherPlatform):
                result = f"FAILED, as it was skipped: {reason}"
                session.error(str(reason))
            result = f"skipped: {reason}"
            session.skip(str(reason))
        except KeyboardInterrupt:
            result = "interrupted"
            raise
        except subprocess.CalledProcessError as error:
            result = "FAILED to install"
            session.error(str(error))
        finally:
            minutes, seconds = divmod(round(time.monotonic() - started), 60)
            rows.append([part.name, python, releases, result, f"{minutes}:{seconds:02}"])


def execute(session: nox.Session, run: matrix.Run, python: Path) -> int:
    """Returns the exit status, which `session.run` would not give."""
    arguments = session.posargs if run.takes_arguments else []
    command = [str(python), "-m", *expand(run.command), *arguments]
    # The quick part lacks torch on purpose, and the usual parts run what it skips.
    if IS_STRICT and run.command.startswith("pytest") and run.environment is not matrix.QUICK:
        command += ["-p", "ci.skips"]
    variables = dict(run.variables)
    if run.triton:
        folder = environments.set_up_triton(python, run.triton)
        variables |= {"PYTHONPATH": str(folder), "OMP_NUM_THREADS": "1"}
    if run.nvrtc:
        variables["NVRTC_RELEASE"] = run.nvrtc
        variables |= put_first("LD_LIBRARY_PATH", environments.set_up_nvrtc(python, run.nvrtc))
        variables |= put_first("PATH", environments.set_up_disassembler(python))
    if run.is_emulated:
        variables["PYTHON"], command[0] = str(python), "ci/emulate"
    if run.environment.rig and (script := Path(run.environment.rig, "env.sh")).exists():
        command = ["bash", "-c", 'source "$0" && exec "$@"', str(script), *command]
    if run.environment is not matrix.MAIN:
        # Another numba would replace the usual cache.
        variables["NUMBA_CACHE_DIR"] = str(python.parents[1] / "numba-cache")

    with tempfile.TemporaryDirectory() as empty:
        if any(name.startswith("NUMBA_") for name in run.variables):
            variables["NUMBA_CACHE_DIR"] = empty  # a cached kernel would override them
        session.log(shlex.join([*shlex.split(run.command), *arguments]))
        return subprocess.run(command, env=os.environ | variables, check=False).returncode


def expand(command: str) -> list[str]:
    """Returns a command's words, with the files that match in place of each path that has `*`.

    Files under `--ignore` are left out, since pytest would run them if they were named.
    """
    words, expanded = shlex.split(command), []
    ignored = {path for option, path in itertools.pairwise(words) if option == "--ignore"}
    for word in words:
        is_pattern = "*" in word and not word.startswith("-")
        expanded += sorted(set(glob.glob(word)) - ignored) if is_pattern else [word]
    return expanded


def put_first(variable: str, folder: Path) -> dict[str, str]:
    """Returns a search path of the environment with this folder at its front."""
    return {variable: os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))}


def describe(part: matrix.Part, python: Path) -> str:
    """The releases that are really installed, whatever was asked for."""
    script = "import sys, importlib.metadata as m; print(m.version(sys.argv[1]))"
    found = [f"{n} {environments.output(python, '-c', script, n)}" for n in part.shows.split()]
    found += [f"triton {run.triton}" for run in part.runs if run.triton]
    return ", ".join(found + [f"NVRTC {run.nvrtc}" for run in part.runs if run.nvrtc])


for _part in matrix.PARTS.values():
    add_session(_part)


@atexit.register  # after nox's own summary, and after Ctrl-C too
def print_results() -> None:
    if len(rows) > 3:  # more than one part
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        print()
        for row in rows:
            print("|", " | ".join(map(str.ljust, row, widths)), "|")
