# Sourced by the set-up scripts. PYTHON chooses the interpreter and VENV the environment's folder.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# use_environment NAME: sets $python to that environment's, and calls the script's own `install`
# unless the environment is complete and nothing that shapes it has changed.
use_environment() {
    local folder=${VENV:-$root/$1} stamp
    python=$folder/bin/python
    stamp=$({ echo "$root"; declare -f install; cat "$root/pyproject.toml"; } | cksum)
    if [[ -x $python && -f $folder/installed && $(<"$folder/installed") == "$stamp" ]]; then
        return
    fi
    if [[ ! -x $python || ! -x $folder/bin/pip ]]; then
        "${PYTHON:-python3}" -c 'import sys; sys.exit(sys.version_info < (3, 11))' || {
            echo "pycudnn needs Python 3.11 or later; name one with PYTHON=python3.11" >&2
            exit 1
        }
        "${PYTHON:-python3}" -m venv "$folder"
    fi
    echo "Installing into $folder. This happens once, and cuDNN is a large download." >&2
    install >&2
    echo "$stamp" >"$folder/installed"
}
