#!/usr/bin/env bash
# Fails if what ships has changed since the last release and the version has not. That release is origin/main, or the commit given.
set -euo pipefail
cd "$(dirname "$0")/.."

if ! released=$(git rev-parse --verify --quiet "${1:-origin/main}"); then
    echo "There is no ${1:-origin/main} to compare the version with."
    exit
fi
version=$(grep -m1 '^version = ' Cargo.toml)
if git show "$released:Cargo.toml" | grep -x "$version" && ! git diff --quiet "$released" -- src assets stand_in scenarios build.rs Cargo.* pyproject.toml; then
    echo "That version is released. Raise it in Cargo.toml, and give it a heading in CHANGELOG.md." >&2
    exit 1
fi
