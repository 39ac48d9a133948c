#!/usr/bin/env bash
# Installs the crate and the wheel of a folder outside the checkout, and uses each. The Python must have PyTorch for CUDA.
set -euo pipefail
dist=$(realpath "$1")
python=$2
project=$(realpath "$(dirname "$0")/..")
away=$(mktemp -d)
trap 'rm -rf "$away"' EXIT
cd "$away"

tar -xzf "$dist"/vramscope-*.crate
cargo install --locked --debug --path vramscope-*/ --root crate --target-dir "${CARGO_TARGET_DIR:-$project/target}"

# With an empty PATH, pip has no Rust and no compiler.
python3 -m venv wheel
PATH= wheel/bin/pip install --quiet --no-index "$dist"/vramscope-*.whl

cp "$project/tests/real_torch/programs/train.py" "$project/tests/data/mock-leak-oom.pickle.gz" .
for vramscope in crate/bin/vramscope wheel/bin/vramscope; do
    for lesson in "$project"/scenarios/*.ron; do
        "$vramscope" run "$(basename "$lesson" .ron)" --device sim --verify > /dev/null
    done
    PATH= "$vramscope" explain mock-leak-oom.pickle.gz | grep '^Out of memory'
    PATH= "$vramscope" dry-run --card t4 -- "$python" train.py 8 3 0 | grep '^Fits'
done

# The wheel's own recorder, on the fake PyTorch.
job='import torch, vramscope
with vramscope.record("a.pickle"): kept = torch.empty(1)
assert vramscope.explain("a.pickle").peak.held_by[0].path == "kept"'
PATH= PYTHONPATH=$project/tests/fake wheel/bin/python -B -c "$job"
PATH= wheel/bin/python -m vramscope --version
cat > typed.py <<'END'
import vramscope

report = vramscope.explain("mock-oom")
fix: str = report.ooms[-1].causes[0].fix
peak: int = report.peak.requested
assert "expandable_segments" in fix and peak > 1 << 30
END
PATH= wheel/bin/python typed.py
wheel/bin/pip install --quiet mypy==2.5.0
wheel/bin/mypy --strict --disallow-any-expr typed.py
