"""Makes a bare checkout importable by the Python at hand, with no network and no build."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import tomllib

ROOT = Path(__file__).resolve().parents[2]
WHEELS = ROOT / ".gpu" / "wheels"
SAMPLE = ROOT / ".gpu" / "sample.npz"
VLLM_KERNEL = ROOT / ".gpu" / "topk_topp_triton.py"
RESULTS = ROOT / ".gpu" / "results"

_PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
_PIP = sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"
_TARGET = (
    "--python-version=3.12",
    "--implementation=cp",
    "--platform=manylinux_2_31_x86_64",
    "--platform=manylinux_2_28_x86_64",
    "--platform=manylinux_2_17_x86_64",
    "--platform=manylinux2014_x86_64",
    "--only-binary=:all:",
)


def missing(modules: Iterable[str]) -> list[str]:
    return [module for module in modules if not importlib.util.find_spec(module)]


def fetch() -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = *_PIP, "download", *_TARGET, "--dest", folder, *_light_requirements().values()
        if subprocess.run(command).returncode:
            raise SystemExit("ci/gpu: the wheels could not be downloaded.")
        shutil.rmtree(WHEELS, ignore_errors=True)
        shutil.copytree(folder, WHEELS)
    print(f"Wheels are in {WHEELS}.")
    # vLLM is too large to take along, but its kernel is one file.
    if kernel := next(ROOT.glob(f".venv-vllm/lib/*/*/vllm/v1/sample/ops/{VLLM_KERNEL.name}"), None):
        print(f"vLLM's kernel is in {shutil.copy(kernel, VLLM_KERNEL)}.")
    else:
        print("vLLM's kernel was not copied. `ci/test vllm` installs it.")
    if missing(["numpy"]):
        print("This Python lacks NumPy, so no real logits were copied.")
    else:
        from benchmarks.gpu import inputs

        print(inputs.save_sample())


def set_up(site: Path, dry_run: bool) -> dict[str, str]:
    """Fills the folder `site`, and returns the variables under which Python finds it all."""
    _describe_package(site)
    requirements = _light_requirements()
    if wanted := [requirements[module] for module in missing(requirements)]:
        source = "--no-index", "--no-cache-dir", "--find-links", WHEELS
        command = *_PIP, "install", *source, "--target", site, *wanted
        if not WHEELS.exists() or subprocess.run(command).returncode:
            raise SystemExit(
                f"ci/gpu: {', '.join(wanted)} could not be installed from {WHEELS}. Run "
                "`ci/gpu --fetch` on a machine with a network, and bring the folder .gpu along."
            )
    packages = _PYPROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    paths = [site, ROOT, *((ROOT / package).parent for package in packages)]
    paths += filter(None, [os.environ.get("PYTHONPATH")])
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "PYTHONUNBUFFERED": "1",
        "OMP_NUM_THREADS": "1",
        "HF_HUB_OFFLINE": "1",
        "TRITON_INTERPRET": "0",
        "PYTHON": sys.executable,  # for ci/emulate
        **({"CUDA_VISIBLE_DEVICES": ""} if dry_run else {}),
        "PYTHONWARNINGS": "ignore::RuntimeWarning:triton.runtime.interpreter",
    }


def _light_requirements() -> dict[str, str]:
    """By the module that each provides. NumPy comes with the machine, and numba is not used."""
    project = _PYPROJECT["project"]
    requirements = [
        *project["dependencies"],
        *project["optional-dependencies"]["grammars"],
        "pytest",
    ]
    by_name = {re.match(r"[\w-]+", text)[0]: text for text in requirements}
    return {
        {"PyYAML": "yaml"}.get(name, name): text
        for name, text in by_name.items()
        if name not in ("numpy", "numba")
    }


def _describe_package(site: Path) -> None:
    """The library finds its parts by entry points, which only a dist-info folder can declare."""
    project = _PYPROJECT["project"]
    name, version = project["name"], project["version"]
    info = site / f"{name}-{version}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    lines = []
    for group, points in project["entry-points"].items():
        lines += [f"[{group}]", *(f"{key} = {target}" for key, target in points.items())]
    (info / "entry_points.txt").write_text("\n".join(lines) + "\n")
