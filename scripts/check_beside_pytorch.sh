#!/usr/bin/env bash
# Resolves our extras beside the CUDA builds of PyTorch, from metadata alone. Needs uv.
# Usage: scripts/check_beside_pytorch.sh [VERSION:EXTRA]...
set -euo pipefail
cd "$(dirname "$0")/.."
[[ $# -gt 0 ]] || set -- 2.8:cu12 2.9:cu12 2.10:cu12 2.11:cu13 2.12:cu13 2.13:cu13 2.14:cu13

for pair in "$@"; do
    pins=$(echo "torch==${pair%:*}.*" | uv pip compile --quiet --no-annotate --no-header \
        --python-version 3.11 --python-platform x86_64-manylinux_2_28 \
        --extra "${pair#*:}" --extra cpu pyproject.toml -)
    echo "$pair:" $(grep -E '^(torch|nvidia-cudnn-cu1.|cuda-bindings)==' <<<"$pins")
    if [[ $(grep -c '^nvidia-cudnn-cu' <<<"$pins") -ne 1 ]]; then
        echo "two cuDNN wheels would overwrite each other" >&2
        exit 1
    fi
done
