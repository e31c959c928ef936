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

# set_up FOLDER [EXTRAS]
# Makes a virtual environment in the checkout, with the package installed editable.
set_up() {
    local python
    python=$(find_python) || return
    # The full path, as PYTHON may be a relative one.
    python=$("$python" -c 'import sys; print(sys.executable)')
    (cd "$root" && PYTHON=$python "$python" -m ci.environments "$@")
}
