#!/usr/bin/env bash
# Runs the pycudnn command from an environment of its own, as in: scripts/run.sh tune r3d-18
set -euo pipefail
source "$(dirname "$0")/environment.sh"

install() {
    "$python" -m pip install --quiet --editable "$root[cu12,cpu,onnx,report,dask]"
}

use_environment .venv-run
exec "$python" -m pycudnn "$@"
