"""Makes the virtual environments in the checkout, and does nothing a second time.

nox's own would be installed into on every run, and `ci/demo` could not share them.

    python -m ci.environments FOLDER [EXTRAS]
"""

import contextlib
import fcntl
import hashlib
import os
import platform
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from ci.matrix import NVDISASM, NVRTCS, TORCH, Environment

ROOT = Path(__file__).resolve().parents[1]
RUNNER = ".venv-nox"


class Unavailable(Exception):
    """This machine cannot run something, for the reason given."""


class OtherPlatform(Unavailable):
    """It is for another system or processor, so nothing that could be installed would help."""


def require_platform(wanted: str) -> None:
    here = f"{platform.system()} {platform.machine()}"
    if not here.startswith(wanted):
        raise OtherPlatform(f"it needs {wanted}, and this is {here}")


def python_release(python: Path | str) -> str | None:
    """Return a release such as "3.12", or None if that Python does not run."""
    try:
        return output(python, "-c", "import sys; print(*sys.version_info[:2], sep='.')")
    except (OSError, subprocess.CalledProcessError):
        return None


def output(*command: Path | str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def set_up(environment: Environment) -> Path:
    """Return the environment's Python, with the package installed editable."""
    require_platform(environment.platform)
    folder = ROOT / environment.folder
    python, stamp = folder / "bin/python", folder / ".installed"
    project = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
    # A line each, so that the demo's few extras count as installed after the tests' many.
    wanted = {f"{project} {ROOT}", *environment.pins, *filter(None, environment.extras.split(","))}
    if environment.torch:
        wanted.add(f"torch=={environment.torch}")

    with _lock(environment.folder):
        if environment.rig:
            _run_rig(environment)
        elif not _is_sound(folder, environment.python):
            _create(environment)
        elif environment.python is None:
            _require_release(python, environment.least_python)
        if not stamp.exists() or not wanted <= set(stamp.read_text().splitlines()):
            _say(f"Installing samplers[{environment.extras}] into {folder}")
            stamp.unlink(missing_ok=True)
            with _installing(folder):
                _install(environment, python)
            stamp.write_text("\n".join(sorted(wanted)))
    return python


def set_up_triton(python: Path, release: str) -> Path:
    """Return a folder that holds that release alone, so that other parts run without Triton."""
    return _set_up_apart(python, "triton", release)


def set_up_nvrtc(python: Path, release: str) -> Path:
    """Return a folder that holds the shared libraries of that release of NVRTC."""
    return next(_set_up_apart(python, NVRTCS[release], release).rglob("libnvrtc.so.*")).parent


def set_up_disassembler(python: Path) -> Path:
    """Return a folder that holds `nvdisasm`."""
    return next(_set_up_apart(python, "nvidia-cuda-nvdisasm", NVDISASM).rglob("nvdisasm")).parent


def _set_up_apart(python: Path, name: str, release: str) -> Path:
    """Install one distribution into a folder of its own, and return the folder."""
    folder = python.parents[1] / name / release
    with _lock(name):
        if not (folder / ".installed").exists():
            _pip(python, "--upgrade", "--no-deps", "--target", folder, f"{name}=={release}")
            (folder / ".installed").touch()
    return folder


def set_up_runner() -> None:
    """Give nox a small environment of its own, so that a part installs only what it uses."""
    folder = ROOT / RUNNER
    with _lock(RUNNER):
        if not _is_sound(folder, None) or not (folder / "bin/nox").exists():
            _create(Environment(RUNNER, ""))
            with _installing(folder):
                _pip(folder / "bin/python", "nox>=2025.2.9")


def _is_sound(folder: Path, release: str | None) -> bool:
    found = python_release(folder / "bin/python")
    if found is None or release not in (None, found):
        return False
    return (folder / "bin/pip").exists() and not (folder / ".installing").exists()


@contextlib.contextmanager
def _installing(folder: Path) -> Iterator[None]:
    """Mark the folder during an install, since pip takes a half-installed package for whole."""
    (folder / ".installing").touch()
    yield
    (folder / ".installing").unlink()


def _create(environment: Environment) -> None:
    folder = ROOT / environment.folder
    if environment.conda and platform.system() == "Linux" and shutil.which("micromamba"):
        shutil.rmtree(folder, ignore_errors=True)
        create = "micromamba", "create", "--yes", "--quiet", "--prefix", folder
        packages = f"python={environment.python}", "pip", *environment.conda
        try:
            return _call(*create, "--override-channels", "--channel", "conda-forge", *packages)
        except subprocess.CalledProcessError:
            _say("conda-forge has no such build for this machine. Trying pip.")
    _call(_find_python(environment), "-m", "venv", "--clear", folder)


def _run_rig(environment: Environment) -> None:
    folder = ROOT / environment.folder
    variables = {"PYTHON": _find_python(environment), **environment.rig_variables}
    if not (folder / "rig-versions").exists():
        _say(f"Installing the engine into {folder} (about 3 GB)")
    _call("bash", f"{ROOT}/{environment.rig}/setup.sh", folder, **variables)


def _install(environment: Environment, python: Path) -> None:
    torch = [f"torch=={environment.torch}"] if environment.torch else []
    if torch:
        _pip(python, *torch)
    package = f"{ROOT}[{environment.extras}]" if environment.extras else ROOT
    # A rig leaves out its engine's CUDA requirements on purpose.
    quiet = ["--no-warn-conflicts"] if environment.rig else []
    _pip(python, *quiet, "--editable", package, *torch, *environment.pins)


def _find_python(environment: Environment) -> str:
    if environment.python is None:
        # The real path, in case that Python is the environment's own and is about to be cleared.
        chosen = os.environ.get("PYTHON") or sys.executable
        python = os.path.realpath(output(chosen, "-c", "import sys; print(sys.executable)"))
        _require_release(python, environment.least_python)
        return python
    # A shim of pyenv's runs only the selected release, so its folders are tried too.
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    others = sorted(pyenv.glob(f"versions/{environment.python}.*/bin/python"))
    for python in sys.executable, f"python{environment.python}", *others:
        if python_release(python) == environment.python:
            return os.path.realpath(shutil.which(python))
    raise Unavailable(f"no Python {environment.python} was found, by that name or in pyenv")


def _require_release(python: Path | str, least: str) -> None:
    found, needed = (list(map(int, text.split("."))) for text in (python_release(python), least))
    if found < needed:
        raise Unavailable(f"it needs Python {least} or newer")


@contextlib.contextmanager
def _lock(name: str) -> Iterator[None]:
    """Allow one set-up of a folder at a time. The lock lies outside it, as it may be cleared."""
    locks = ROOT / ".venv-locks"
    locks.mkdir(exist_ok=True)
    with (locks / name).open("w") as file, _reporting(f"Setting up {name}"):
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@contextlib.contextmanager
def _reporting(activity: str) -> Iterator[None]:
    """Print `activity` once the block has run for 2 seconds, and then every 10."""
    start, done = time.monotonic(), threading.Event()

    def report() -> None:
        pause = 2
        while not done.wait(pause):
            _say(f"{activity} ({time.monotonic() - start:.0f} s)")
            pause = 10

    threading.Thread(target=report, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _pip(python: Path, *arguments: Path | str) -> None:
    _call(python, "-m", "pip", "install", "--quiet", *arguments)


def _call(*command: Path | str, **variables: str) -> None:
    # Standard output belongs to the demo's text and the benchmark's Markdown.
    subprocess.run(command, check=True, stdout=sys.stderr, env=os.environ | variables)


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def main(folder: str, extras: str = "") -> None:
    try:
        if folder == RUNNER:
            set_up_runner()
        else:
            torch = TORCH if "transformers" in extras.split(",") else None
            set_up(Environment(folder, extras, torch=torch))
    except (Unavailable, subprocess.CalledProcessError) as error:
        sys.exit(f"{folder} could not be set up: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
