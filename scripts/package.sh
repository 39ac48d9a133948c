#!/usr/bin/env bash
# Builds the crate and a wheel for Linux into dist/, or into the folder that is given. It needs Rust, binutils and pip.
set -euo pipefail
dist=$(realpath -m "${1:-dist}")
cd "$(dirname "$0")/.."
target=${CARGO_TARGET_DIR:-$PWD/target}

# Zig links against an old glibc on any machine, and so no container is needed.
python3 -m venv "$target/packagers"
"$target/packagers/bin/pip" install --quiet maturin==1.17.3 ziglang==0.17.1

cargo package --locked --no-verify --allow-dirty
python3 scripts/notices.py > LICENSE-THIRD-PARTY
trap 'rm -f LICENSE-THIRD-PARTY' EXIT
PATH=$target/packagers/bin:$PATH maturin build --release --zig --compatibility manylinux2014 --out "$dist"

version=$(cargo pkgid | sed 's/.*[#@]//')
cp "$target/package/vramscope-$version.crate" "$dist"

# maturin checks the binary, but not the stand-in inside it.
for library in "$target"/*-linux-gnu/release/build/vramscope-*/out/libcuda.so.1; do
    newest=$(objdump -T "$library" | grep -o 'GLIBC_[0-9.]*' | sort -V | tail -1)
    if ! printf '%s\n' "$newest" GLIBC_2.17 | sort -V -C; then
        echo "$library needs $newest" >&2
        exit 1
    fi
done
ls "$dist"
