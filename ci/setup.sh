# shellcheck shell=bash
# Sourced by the scripts beside it. It must run on bash 3.2, which macOS ships.

root=$(CDPATH='' cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# Prints the first Python that is new enough. Set PYTHON to choose one.
find_python() {
    local candidate candidates=(python3 python python3.14 python3.13 python3.12 python3.11 python3.10)
    if [ -n "${PYTHON:-}" ]; then candidates=("$PYTHON"); fi
    for candidate in "${candidates[@]}"; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    echo "Python 3.10 or newer is needed. Install it, or set PYTHON to its path." >&2
    return 1
}

# is_new_enough_for_mlx PYTHON
is_new_enough_for_mlx() {
    "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))'
}

# set_up FOLDER EXTRAS [PIN...]
# Makes a virtual environment in the checkout, with the package installed editable. A stamp for
# each extra records what it was installed from, so that nothing is done a second time.
set_up() (
    local venv="$root/$1" extras=$2 python stamp extra stale=false
    shift 2
    # The real path, in case that Python is the environment's own and is about to be cleared.
    python=$(find_python)
    python=$("$python" -c 'import os, sys; print(os.path.realpath(sys.executable))')
    # One set-up at a time. The lock goes with this subshell, however that ends.
    exec 9<"$root/ci"
    "$python" -c 'import fcntl; fcntl.flock(9, fcntl.LOCK_EX)'

    stamp="$(cksum <"$root/pyproject.toml") $root $*"
    for extra in ${extras//,/ }; do
        [ "$(cat "$venv/.installed-$extra" 2>/dev/null)" = "$stamp" ] || stale=true
    done
    # An install that was cut short can leave half a package, which pip takes for a whole one.
    if [ -e "$venv/.installing" ] || [ ! -x "$venv/bin/python" ] || [ ! -x "$venv/bin/pip" ]; then
        "$python" -m venv --clear "$venv" >&2
        stale=true
    fi
    if $stale; then
        echo "Installing samplers[$extras] into $venv" >&2
        touch "$venv/.installing"
        if [[ ,$extras, == *,transformers,* ]]; then
            # torch goes first, or the extra's range would bring in the newest release.
            "$venv/bin/python" -m pip install --quiet torch==2.13.0 >&2
            set -- torch==2.13.0 "$@"
        fi
        "$venv/bin/python" -m pip install --quiet --editable "${root}[$extras]" "$@" >&2
        for extra in ${extras//,/ }; do
            echo "$stamp" >"$venv/.installed-$extra"
        done
        rm "$venv/.installing"
    fi
)

# set_up_vllm FOLDER RELEASE
# As set_up, for an environment in which that release of vLLM runs without a GPU.
set_up_vllm() (
    local venv="$root/$1" python stamp
    python=$(find_python) || return
    exec 9<"$root/integration_tests/vllm/rig"
    "$python" -c 'import fcntl; fcntl.flock(9, fcntl.LOCK_EX)'

    [ -e "$venv/rig-versions" ] || echo "Installing vLLM $2 into $venv (about 3.5 GB)" >&2
    PYTHON=$python RIG_VLLM=$2 bash "$root/integration_tests/vllm/rig/setup.sh" "$venv" >&2 || return
    stamp="$(cksum <"$root/pyproject.toml") $root $2"
    if [ "$(cat "$venv/.installed" 2>/dev/null)" != "$stamp" ]; then
        # Not the `vllm` extra, which would bring in the CUDA libraries.
        "$venv/bin/python" -m uv pip install --quiet --python "$venv/bin/python" \
            --editable "$root" pytest "$(grep -i ^numba "$venv/rig-requirements.txt" || echo numba)" \
            >&2 || return
        echo "$stamp" >"$venv/.installed"
    fi
)

# set_up_sglang PATH PYTHON
set_up_sglang() (
    local venv=$1 python=$2 stamp
    exec 9<"$root/integration_tests/sglang/rig"
    "$python" -c 'import fcntl; fcntl.flock(9, fcntl.LOCK_EX)'

    [ -e "$venv/rig-versions" ] || echo "Installing SGLang into $venv (about 2.5 GB)" >&2
    PYTHON=$python bash "$root/integration_tests/sglang/rig/setup.sh" "$venv" >&2 || return
    stamp="$(cksum <"$root/pyproject.toml") $root"
    if [ "$(cat "$venv/.installed" 2>/dev/null)" != "$stamp" ]; then
        "$venv/bin/python" -m pip install --quiet --no-warn-conflicts \
            --editable "${root}[sglang,grammars]" pytest >&2 || return
        echo "$stamp" >"$venv/.installed"
    fi
)

# find_python_release 3.N
# A shim of pyenv's runs only the selected release, so its folders are tried too.
find_python_release() {
    local candidate
    for candidate in "python$1" "${PYENV_ROOT:-$HOME/.pyenv}"/versions/"$1".*/bin/python; do
        if [[ $("$candidate" --version 2>/dev/null) == "Python $1."* ]]; then
            echo "$candidate"
            return
        fi
    done
    return 1
}

# set_up_trtllm_oldest PATH PYTHON
# The releases in the container of TensorRT-LLM 1.2, without the engine.
set_up_trtllm_oldest() (
    local venv=$1 python=$2 stamp
    local pins=(torch==2.9.1 'numpy==1.26.*' transformers==4.57.3 llguidance==0.7.29 numba==0.65.0)
    exec 9<"$root/integration_tests/trtllm"
    "$python" -c 'import fcntl; fcntl.flock(9, fcntl.LOCK_EX)'

    stamp="$(cksum <"$root/pyproject.toml") $root ${pins[*]}"
    [ "$(cat "$venv/.installed" 2>/dev/null)" != "$stamp" ] || return 0
    echo "Installing the oldest environment of TensorRT-LLM into $venv" >&2
    # Without a stamp, an install was cut short.
    if [ ! -e "$venv/.installed" ]; then
        rm -rf "$venv"
        # On Linux, PyPI's torch 2.9 brings several GB of CUDA libraries. conda-forge's does not.
        if ! command -v micromamba >/dev/null ||
            ! micromamba create --yes --quiet --prefix "$venv" --override-channels -c conda-forge \
                python=3.10 'pytorch=2.9.1=cpu_generic*' numpy=1.26 pip >&2; then
            "$python" -m venv --clear "$venv" >&2 || return
        fi
    fi
    rm -f "$venv/.installed"
    "$venv/bin/python" -m pip install --quiet --editable "${root}[trtllm,grammars,outlines,lmfe]" \
        pytest regex scipy "${pins[@]}" >&2 || return
    echo "$stamp" >"$venv/.installed"
)
