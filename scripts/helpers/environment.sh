# Sourced by the entry commands. `prepare NAME [EXTRAS]` makes the virtual environment NAME at the
# top of the checkout, or brings it up to date, and leaves its path in $venv.

prepare() {
    venv="$root/$1"
    wanted="$root ${2:-} ${PYTHON:-} $(cksum <"$root/setup.cfg")"
    if [ -x "$venv/bin/python" ] && [ "$(cat "$venv/installed" 2>/dev/null)" = "$wanted" ]; then
        return
    fi
    find_python
    echo "Installing into $venv ..." >&2
    "$python" -m venv --clear "$venv" >&2
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check \
        --editable "$root${2:-}" >&2 </dev/null
    echo "$wanted" >"$venv/installed"
}

find_python() {
    for python in ${PYTHON:-python3 python3.13 python3.12 python3.11}; do
        if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            return
        fi
    done
    echo "Python 3.11 or later is needed; install it, or name it in \$PYTHON." >&2
    exit 1
}
