#!/usr/bin/env bash
# usage: setup.sh FOLDER
# Builds a virtual environment in FOLDER in which the real vLLM runs on a Linux machine with no GPU.
# Running it again does only what is missing. Source env.sh before starting vLLM from it.
# Overrides: PYTHON, RIG_VLLM, RIG_TORCH, RIG_TRITON. Point pip at a CPU build of torch, if it has
# none at hand; the CUDA build is several GB.
set -euo pipefail

target=${1:?usage: setup.sh FOLDER}
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
vllm=vllm==${RIG_VLLM:-0.36.0}
torch=torch==${RIG_TORCH:-2.13.0}
triton=triton==${RIG_TRITON:-3.9.*}
unset PYTHONDONTWRITEBYTECODE

[ -x "$target/bin/pip" ] || "${PYTHON:-python3}" -m venv "$target"
target=$(cd "$target" && pwd)
python=$target/bin/python
install() { "$python" -m uv pip install --quiet --python "$python" "$@"; }

if [ "$(cat "$target/rig-versions" 2>/dev/null)" != "$vllm $torch $triton" ]; then
    # pip finds torch wherever it is configured to look; uv is several times faster for the rest.
    "$python" -m pip install --quiet --no-compile --no-deps uv "$torch"
    install --no-deps "$vllm"
    # vLLM lists its portable requirements first. From the torch pin on, they are for CUDA.
    "$python" - >"$target/rig-requirements.txt" <<'PY'
from importlib.metadata import requires
from itertools import takewhile

print(*takewhile(lambda line: not line.startswith("torch=="), requires("vllm")), sep="\n")
PY
    install -r "$target/rig-requirements.txt" "$torch" "$triton"
    echo "$vllm $torch $triton" >"$target/rig-versions"
fi

# Build the stand-in from a copy, so that no build files land beside this script.
standin=$(cat "$here"/standin/pyproject.toml "$here"/standin/*/*.py | cksum)
if [ "$(cat "$target/rig-standin" 2>/dev/null)" != "$standin" ]; then
    copy=$(mktemp -d)
    trap 'rm -rf "$copy"' EXIT
    cp -R "$here/standin/." "$copy"
    install --no-deps --reinstall "$copy"
    echo "$standin" >"$target/rig-standin"
fi
