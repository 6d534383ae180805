# Sourced by the other scripts. make_environment EXTRAS keeps .venv in step with pyproject.toml.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv
# Python gets -I throughout: it would otherwise import from the working folder, which may be anybody's.

find_python() {
    for python in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11 python3.10}; do
        if "$python" -I -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then
            echo "$python"
            return
        fi
    done
    echo "cudainfo needs Python 3.10 or later; install one, or name it in PYTHON." >&2
    return 1
}

make_environment() {
    local extras=$1 stamp=$venv/made-for${1:+-$1} wanted python
    wanted="$root $(cksum <"$root/pyproject.toml")"
    [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ] && return
    echo "Setting up $venv ..." >&2
    python=$(find_python)
    "$python" -I -m venv "$venv" >&2
    "$venv/bin/python" -I -m pip install --quiet --disable-pip-version-check -e "$root${extras:+[$extras]}" >&2
    # An editable install leaves this undone, and Python may be set never to do it.
    "$venv/bin/python" -I -m compileall -q "$root/cudainfo" "$root/filter_lang" >&2
    echo "$wanted" | tee "$stamp" >"$venv/made-for"
}
