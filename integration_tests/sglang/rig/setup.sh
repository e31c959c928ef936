#!/usr/bin/env bash
# Makes a virtual environment in which real SGLang serves on a CPU. Safe to run again.
#   setup.sh FOLDER        needs Linux x86-64 and Python 3.11 (PYTHON names the interpreter)
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
venv=${1:?usage: setup.sh FOLDER}
python=$venv/bin/python

sglang=sglang==1.0.1
needs=(
    torch==2.13.0 triton==3.9.0 transformers==5.19.0 tokenizers==0.23.2
    xgrammar==0.2.9 apache-tvm-ffi==0.1.11 openai==2.8.0 openai-harmony==0.0.4 soundfile==0.13.1
    'meteorjson>=3.13,<4' 'pillow<13' aiohttp anthropic blake3 dill einops fastapi gguf interegular
    jsonschema msgspec ninja numpy orjson packaging partial_json_parser prometheus-client psutil
    pybase64 pydantic python-dateutil python-multipart pyzmq requests scipy sentencepiece
    setproctitle tiktoken uvicorn uvloop xxhash zstandard
)

if [ "$(cat "$venv/rig-versions" 2>/dev/null)" != "$sglang ${needs[*]}" ]; then
    "${PYTHON:-python3}" -m venv --clear "$venv"
    install=("$python" -m pip install --quiet --no-compile --no-warn-conflicts)
    "${install[@]}" "${needs[@]}"
    "${install[@]}" --no-deps "$sglang" # its own requirements are CUDA builds
    echo "$sglang ${needs[*]}" >"$venv/rig-versions"
fi

site=$("$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
install -m 644 "$here/sglang_rig.py" "$here/sglang_rig_kernels.py" "$site"
echo 'import sglang_rig' >"$site/sglang_rig.pth"
