#!/usr/bin/env bash
# Assembles assets/kernels.ptx for the oldest and the newest cards of CUDA 11.8 and 13. It needs pip, and no GPU.
set -euo pipefail
cd "$(dirname "$0")/.."

tools=$(mktemp -d)
trap 'rm -rf "$tools"' EXIT
python3 -m venv "$tools/pip"

assemble() {
    local wheel=$1
    shift
    "$tools/pip/bin/pip" install --quiet --no-deps --target "$tools/$wheel" "$wheel"
    for card in "$@"; do
        "$(find "$tools/$wheel" -name ptxas)" --warning-as-error -arch="$card" -o "$tools/kernels.cubin" assets/kernels.ptx
        echo "$wheel assembles it for $card"
    done
}

assemble nvidia-cuda-nvcc-cu11==11.8.89 sm_50 sm_90
assemble nvidia-cuda-nvcc==13.0.88 sm_75 sm_121
