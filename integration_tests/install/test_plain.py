"""What the wheel holds, and how it behaves when installed with no extra."""

import json
import zipfile

import pytest

from integration_tests.install.places import ROOT, Place

PACKAGES = [ROOT / "core/samplers", *sorted(ROOT.glob("plugins/*/samplers_*"))]
ASSETS = ROOT / "plugins/trace/samplers_trace/explain/assets"
HEAVY = {
    *("torch", "triton", "transformers", "mlx", "mlx-lm", "vllm", "sglang", "tensorrt-llm"),
    *("llguidance", "outlines-core", "lm-format-enforcer"),
}
# The array backend, since a new environment would spend half a minute compiling the other.
TRACE = """
import numpy as np, samplers, samplers_trace

with samplers_trace.tracing() as trace:
    batch = samplers.Batch(backend="array")
    batch.add("only", "log_sequence() | log_logits() | top_k(2) | log_logits()", seed=1)
    for _ in range(3):
        batch.extend("only", batch.sample(np.array([[0, 2, 1]], np.float32)).tolist())
    batch.remove("only")
trace.save("run.jsonl")
"""
GRAMMAR = "import samplers; samplers.parse({!r})"


@pytest.fixture(scope="module")
def plain(wheel, tmp_path_factory):
    place = Place(tmp_path_factory.mktemp("plain"))
    place.install(wheel)
    return place


@pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.name)
def test_the_wheel_has_the_whole_package_and_its_marker_of_types(wheel, package):
    files = (f for f in package.rglob("*") if f.is_file() and "__pycache__" not in f.parts)
    wanted = {file.relative_to(package.parent).as_posix() for file in files if file.name[0] != "."}
    with zipfile.ZipFile(wheel) as archive:
        assert wanted | {f"{package.name}/py.typed"} <= set(archive.namelist())


def test_the_wheel_has_nothing_else(wheel):
    with zipfile.ZipFile(wheel) as archive:
        tops = {name.split("/")[0] for name in archive.namelist() if ".dist-info/" not in name}
    assert tops == {package.name for package in PACKAGES}


def test_it_is_the_installed_copy_that_runs(plain):
    path = plain.run("python", "-c", "import samplers; print(samplers.__file__)")
    assert path.startswith(str(plain.folder))


def test_no_engine_comes_with_it(plain):
    listed = json.loads(plain.run("pip", "list", "--format=json"))
    names = {entry["name"].lower().replace("_", "-") for entry in listed}
    assert "samplers" in names
    assert not names & HEAVY


def test_every_plugin_loads(plain):
    done = plain.attempt("samplers", "list")
    assert (done.returncode, done.stderr) == (0, "")
    assert all(name in done.stdout for name in ("min_p", "json_schema", "log_logits"))


def test_it_makes_the_report(plain):
    plain.run("python", "-c", TRACE)
    assert "top_k(2)" in plain.run("samplers", "explain", "--from=run.jsonl", "--html=report.html")
    page = (plain.folder / "report.html").read_text("utf-8")
    for asset in [ASSETS / "report.css", *ASSETS.glob("*.js")]:
        assert asset.read_text("utf-8") in page, asset.name


@pytest.mark.parametrize(
    ("code", "extra"),
    [
        ("from samplers_transformers import generate_kwargs", "transformers"),
        ("from samplers_transformers import Processor", "transformers"),
        ("from samplers_mlx import generate_kwargs", "mlx"),
        ("from samplers_mlx import make_sampler", "mlx"),
        ("from samplers_vllm import Middleware", "vllm"),
        ("from samplers_vllm import Processor", "vllm"),
        ("from samplers_vllm import sampling_params", "vllm"),
        (GRAMMAR.format("regex('a+')"), "grammars"),
        (GRAMMAR.format("json_schema({'type': 'integer'})"), "grammars"),
        (GRAMMAR.format("regex('a+', engine='outlines')"), "outlines"),
        (GRAMMAR.format("regex('a+', engine='lmfe')"), "lmfe"),
    ],
)
def test_an_adapter_names_its_extra(plain, code, extra):
    done = plain.attempt("python", "-c", code)
    assert done.returncode == 1
    assert f"samplers[{extra}]" in done.stderr.splitlines()[-1], done.stderr


@pytest.mark.parametrize(
    ("arguments", "extra"),
    [
        (["generate"], "transformers"),
        (["generate", "--engine=mlx"], "mlx"),
        (["explain", "--chain=top_k(2)"], "transformers"),
    ],
)
def test_a_command_names_its_extra(plain, arguments, extra):
    done = plain.attempt("samplers", *arguments, "Hi")
    assert done.returncode != 0
    assert f"samplers[{extra}]" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("name", ["BatchedPostProcessor", "sampling_params"])
def test_the_adapter_of_tensorrt_llm_names_the_container(plain, name):
    done = plain.attempt("python", "-c", f"from samplers_trtllm import {name}")
    assert done.returncode == 1
    assert "NVIDIA's container" in done.stderr.splitlines()[-1], done.stderr
