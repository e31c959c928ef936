"""The test matrix, as data: the releases, the environments that hold them, and the parts.

It needs only the standard library, since it is read before anything is installed.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

# pyproject.toml and docs/support.md repeat these, and a test holds them to it.
OLDEST = {
    "transformers": "4.57.6",
    "mlx-lm": "0.32.0",
    "vllm": "0.31.0",
    "sglang": "1.0.1",
    "llguidance": "0.7.29",
}
NEWEST = {
    "transformers": "5.27.1",
    "mlx-lm": "0.32.2",
    "vllm": "0.36.0",
    "sglang": "1.0.1",
    "llguidance": "1.9.1",
}
# What the container of TensorRT-LLM 1.2 holds beside the engine.
TRTLLM_OLDEST = {"torch": "2.9.1", "transformers": "4.57.3", "llguidance": "0.7.29"}
# What the newest TensorRT-LLM pins.
TRTLLM_NEWEST = {"transformers": "5.5.4", "llguidance": "0.7.29"}
TORCH = "2.13.0"
TRITONS = "3.5.1", "3.6.0", "3.8.0", "3.9.0"
# What torch's builds for CUDA 12.8 and 13.0 bring along, and the distribution of each.
NVRTCS = {"12.8.93": "nvidia-cuda-nvrtc-cu12", "13.0.88": "nvidia-cuda-nvrtc"}
NVDISASM = "13.2.86"


@dataclass(frozen=True)
class Environment:
    folder: str
    extras: str
    pins: tuple[str, ...] = ()
    python: str | None = None  # None is the Python at hand
    least_python: str = "3.10"
    torch: str | None = None  # goes first, or a range would bring in the newest release
    conda: tuple[str, ...] = ()  # from conda-forge, whose torch needs no CUDA libraries
    rig: str | None = None  # the folder whose setup.sh makes the environment, with its engine
    rig_variables: Mapping[str, str] = field(default_factory=dict)
    platform: str = ""  # how the output of `uname -sm` must start


@dataclass(frozen=True)
class Run:
    environment: Environment
    command: str  # a module and its arguments. A path with `*` stands for the files that match
    variables: Mapping[str, str] = field(default_factory=dict)
    triton: str | None = None
    nvrtc: str | None = None  # it comes with the disassembler
    is_emulated: bool = False  # whether it runs through ci/emulate
    takes_arguments: bool = True


@dataclass(frozen=True)
class Part:
    name: str
    runs: list[Run]
    shows: str = ""  # the distributions whose releases go in the table of results
    platform: str = ""


def _pins(releases: Mapping[str, str], *names: str) -> tuple[str, ...]:
    return tuple(f"{name}=={releases[name]}" for name in names or releases)


def _vllm(folder: str, release: str) -> Environment:
    # Not the `vllm` extra, which would bring in the CUDA libraries.
    return Environment(
        folder,
        "",
        ("pytest", "mineru-vl-utils"),
        least_python="3.11",
        rig="integration_tests/vllm/rig",
        rig_variables={"RIG_VLLM": release},
        platform="Linux",
    )


def _pytest(environment: Environment, arguments: str, **variables: str) -> list[Run]:
    return [Run(environment, f"pytest {arguments}", variables)]


def _without(*paths: str) -> str:
    return " ".join(f"--ignore {path}" for path in paths)


def _checks(environment: Environment) -> list[Run]:
    """Lint, format, types and import contracts."""
    commands = "ruff check .", "ruff format --check .", "mypy", "ci.import_contracts"
    return [Run(environment, command, takes_arguments=False) for command in commands]


def _interpret(*arguments: str) -> list[Run]:
    command = f"pytest {' '.join(arguments)} -n 2"
    return [Run(MAIN, command, {"TRITON_INTERPRET": "1"}, triton="3.6.0")]


def _emulate(*arguments: str) -> list[Run]:
    command = f"pytest {' '.join(arguments)} -n 2"
    return [Run(MAIN, command, {"OMP_NUM_THREADS": "1"}, is_emulated=True)]


_FLOORS = "numba==0.65.0", "numpy==1.26.*"
_GRAMMARS = "grammars,outlines,lmfe"

MAIN = Environment(
    ".venv",
    f"transformers,mlx,{_GRAMMARS},dev",
    (
        *_pins(NEWEST, "transformers", "llguidance"),
        f"mlx-lm=={NEWEST['mlx-lm']}; python_version >= '3.11'",
        "logits-processor-zoo==0.2.1",
    ),
    torch=TORCH,
)
QUICK = Environment(".venv-quick", f"{_GRAMMARS},dev", _pins(NEWEST, "transformers", "llguidance"))
PY312 = Environment(
    ".venv-py312",
    f"transformers,{_GRAMMARS},dev",
    _pins(NEWEST, "transformers", "llguidance"),
    python="3.12",
    torch=TORCH,
    conda=(f"pytorch={TORCH}=cpu*",),
)
TRANSFORMERS_OLDEST = Environment(
    ".venv-oldest",
    f"transformers,{_GRAMMARS},dev",
    (*_FLOORS, *_pins(OLDEST, "transformers", "llguidance")),
    torch=TORCH,
)
PY310 = Environment(
    ".venv-trtllm-oldest",
    f"{_GRAMMARS},dev",  # the `trtllm` extra is empty, so the pins bring torch and transformers
    (*_FLOORS, *_pins(TRTLLM_OLDEST)),
    python="3.10",
    torch=TRTLLM_OLDEST["torch"],
    conda=(f"pytorch={TRTLLM_OLDEST['torch']}=cpu_generic*", "numpy=1.26"),
)
TRTLLM_PINNED = Environment(
    ".venv-trtllm-pinned", f"{_GRAMMARS},dev", _pins(TRTLLM_NEWEST), torch=TORCH
)
MLX = Environment(
    ".venv-mlx", "mlx,grammars,dev", _pins(NEWEST, "mlx-lm", "llguidance"), least_python="3.11"
)
MLX_OLDEST = Environment(
    ".venv-mlx-oldest", "mlx,grammars,dev", _pins(OLDEST, "mlx-lm"), python="3.13"
)
VLLM = _vllm(".venv-vllm", NEWEST["vllm"])
VLLM_OLDEST = _vllm(".venv-vllm-oldest", OLDEST["vllm"])
SGLANG = Environment(
    ".venv-sglang",
    "sglang,grammars",
    ("pytest",),
    python="3.11",
    rig="integration_tests/sglang/rig",
    platform="Linux x86_64",
)
LM_EVAL = Environment(
    ".venv-lm-eval",
    "transformers,grammars",  # the conformance suite's helpers import jsonschema
    (*_pins(NEWEST, "transformers"), "lm-eval==0.4.13", "accelerate", "pytest"),
    torch=TORCH,
)
TRL = Environment(
    ".venv-trl",
    "transformers,grammars",
    (*_pins(NEWEST, "transformers"), "trl==1.20.0", "pytest"),
    torch=TORCH,
)

_MLX_BESIDE_TORCH = "integration_tests/mlx/test_against_transformers.py"
_MLX_ALONE = f"integration_tests/mlx --ignore {_MLX_BESIDE_TORCH}"
_TRTLLM = "plugins/trtllm/tests integration_tests/trtllm"
_TRITON_ALONE = [f"core/tests/test_triton_{name}.py" for name in ("cases", "costs")]
_TRITON_COMPILED = [f"core/tests/test_triton_{name}.py" for name in ("compiles", "host")]
_TRITON_SAMPLE = [
    *_TRITON_ALONE,
    *(f"core/tests/test_{name}.py" for name in ("release", "budget", "history", "triton_support")),
    *(
        f"core/tests/test_random_chains.py::test_{name}"
        for name in ("each_kind_of_row", "long_chains_of_several_stages")
    ),
    "core/tests/test_drawn_logprobs.py::test_a_rule_that_draws_gives_the_odds_that_it_drew_from"
    "[triton-torch-float32-5120]",
    "plugins/vllm/tests",
]
_TRITON_ALL = "core/tests plugins/vllm/tests plugins/trace/tests/test_loggers.py"
_TRITON_ALL += " plugins/watermark/tests/test_marking.py"
_CUDA_COMPILED = "core/tests/test_cuda_compiles.py"
_CUDA_SAMPLE = [
    "core/tests/test_cuda_*.py",
    *(
        f"core/tests/test_{name}.py"
        for name in ("release", "history", "interruptions", "drawn_logprobs")
    ),
    *(
        f"core/tests/test_random_chains.py::test_{name}"
        for name in ("each_kind_of_row", "long_chains_of_several_stages")
    ),
    "plugins/vllm/tests/test_slots.py",
    "plugins/watermark/tests/test_marking.py",
]
_CUDA_ALL = f"core/tests plugins/vllm/tests {_TRTLLM} --ignore-glob=*/test_triton_*.py"
_WITHOUT_CUDA = "--ignore-glob=*/test_cuda_*.py"
_CORE = f"core/tests {_without(*_TRITON_ALONE, *_TRITON_COMPILED)} {_WITHOUT_CUDA}"
_NEED_TORCH = ["budget", "calls", "masks", "mlx", "no_sync", "toolkit", "transformers_processors"]
_NEED_TORCH += ["random_calls", "task_processors"]
_TRACE_NEEDS_TORCH = ["explain", "loggers", "report"]
_WITHOUT_TORCH = " ".join(
    [
        f"{_CORE} plugins/presets/tests plugins/grammars/tests plugins/trace/tests",
        _without(*(f"core/tests/test_{name}.py" for name in (*_NEED_TORCH, "triton_support"))),
        _without(*(f"plugins/trace/tests/test_{name}.py" for name in _TRACE_NEEDS_TORCH)),
    ]
)
_AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+popcnt"}

QUICKEST = Part("quick", _checks(QUICK) + _pytest(QUICK, f"{_WITHOUT_TORCH} -n 2"), "numba")
USUAL = [
    Part("lint", _checks(MAIN)),
    Part("core", _pytest(MAIN, f"{_CORE} plugins/vllm/tests plugins/sglang/tests -n 2"), "numba"),
    Part("watermark", _pytest(MAIN, "plugins/watermark/tests")),
    Part("presets", _pytest(MAIN, "plugins/presets/tests")),
    Part("grammars", _pytest(MAIN, "plugins/grammars/tests -n 2"), "llguidance"),
    Part("trace", _pytest(MAIN, "plugins/trace/tests -n 2")),
    Part("fuzz", _pytest(MAIN, "fuzz")),
    Part(
        "transformers",
        _pytest(
            MAIN,
            "integration_tests/conformance integration_tests/transformers -n 2 --dist loadfile",
            OMP_NUM_THREADS="1",
        ),
        "transformers",
    ),
    Part("mlx", _pytest(MLX, f"{_MLX_ALONE} -n 2") + _pytest(MAIN, _MLX_BESIDE_TORCH), "mlx-lm"),
    Part("docs", _pytest(MAIN, "integration_tests/docs integration_tests/adapting")),
    Part("install", _pytest(MAIN, "integration_tests/install -m 'not slow'")),
    Part(
        "triton",
        [*_interpret(*_TRITON_SAMPLE), Run(MAIN, f"pytest {_TRITON_COMPILED[1]}", triton="3.6.0")],
        platform="Linux",
    ),
    Part(
        "cuda",
        [
            *_emulate(*_CUDA_SAMPLE, _without(_CUDA_COMPILED), "-m 'not slow'"),
            Run(MAIN, f"pytest {_CUDA_COMPILED} -m 'not slow'", nvrtc=max(NVRTCS)),
        ],
        platform="Linux",
    ),
    Part("trtllm", _pytest(MAIN, f"{_TRTLLM} -n 2", OMP_NUM_THREADS="1"), "torch transformers"),
]
ENGINES = [
    Part("vllm", _pytest(VLLM, "integration_tests/vllm -m 'not slow'"), "vllm"),
    Part("sglang", _pytest(SGLANG, "integration_tests/sglang -m 'not slow'"), "sglang"),
]
SLOW = [
    Part("core-oldest", _pytest(PY310, f"{_CORE} -n 2"), "numba"),
    Part("core-avx2", _pytest(MAIN, f"{_CORE} -n 2", **_AVX2), "numba", platform="Linux x86_64"),
    Part("core-bounds", _pytest(MAIN, f"{_CORE} -n 2", NUMBA_BOUNDSCHECK="1"), "numba"),
    Part(
        "triton-slow",
        _interpret(_TRITON_ALL, _without(*_TRITON_COMPILED), _WITHOUT_CUDA),
        platform="Linux",
    ),
    Part(
        "compile",
        [
            Run(MAIN, f"pytest {' '.join(_TRITON_COMPILED)} -n 2 --dist loadfile", triton=t)
            for t in TRITONS
        ],
        platform="Linux",
    ),
    Part("cuda-slow", _emulate(_CUDA_ALL, _without(_CUDA_COMPILED)), platform="Linux"),
    Part(
        "cuda-compile",
        [Run(MAIN, f"pytest {_CUDA_COMPILED}", nvrtc=release) for release in NVRTCS],
        platform="Linux",
    ),
    Part("grammars-oldest", _pytest(PY310, "plugins/grammars/tests"), "llguidance"),
    Part(
        "transformers-oldest",
        _pytest(
            TRANSFORMERS_OLDEST,
            "integration_tests/transformers -n 2 --dist loadfile",
            OMP_NUM_THREADS="1",
        ),
        "transformers",
    ),
    Part(
        "transformers-py312",
        _pytest(PY312, "integration_tests/transformers/test_conformance.py"),
        "transformers",
    ),
    Part("mlx-oldest", _pytest(MLX_OLDEST, _MLX_ALONE), "mlx-lm"),
    Part("vllm-slow", _pytest(VLLM, "integration_tests/vllm -m slow"), "vllm"),
    Part("vllm-oldest", _pytest(VLLM_OLDEST, "integration_tests/vllm"), "vllm"),
    Part("sglang-slow", _pytest(SGLANG, "integration_tests/sglang -m slow"), "sglang"),
    Part("trtllm-oldest", _pytest(PY310, _TRTLLM), "torch transformers"),
    Part("trtllm-pinned", _pytest(TRTLLM_PINNED, _TRTLLM), "transformers llguidance"),
    Part("install-slow", _pytest(MAIN, "integration_tests/install -m slow")),
    Part("lm-eval", _pytest(LM_EVAL, "integration_tests/evaluating"), "lm-eval"),
    Part("trl", _pytest(TRL, "integration_tests/training"), "trl"),
]
PARTS = {part.name: part for part in [QUICKEST, *USUAL, *ENGINES, *SLOW]}
