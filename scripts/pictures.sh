#!/usr/bin/env bash
# Makes every picture in the docs.
set -euo pipefail
cd "$(dirname "$0")/.."

picture() {
    cargo run --quiet --release -- screenshot --format svg --theme dark "${@:2}" > "docs/pictures/$1.svg"
}

picture tour mock-oom --size 124x38 --animate 3 \
    --keys s --keys 's s esc T' --keys 'esc w' --keys enter --keys 'u tab tab down down'
picture oom mock-oom --size 120x36 --keys 'tab tab down down'
picture edit mock-oom --size 110x29 --keys 'w enter'
picture merge merges --size 110x36 --at 10 --animate 1.5 --keys . --keys . --keys . --keys . --keys . --keys .
picture overrun overrun --size 100x28 --at 5
picture race data-race --size 100x26 --at 6
picture graph graphs --size 100x16 --at 18 --panel map
picture pages copy-on-write --size 100x16 --at 3 --panel map
# A program that places each block 1 MiB too low.
picture overlap fits -a textbook --size 110x30 --program "sh -c 'for a in ok 0 3145728; do read l; echo \$a; done'"
picture plan tests/data/models/branchy.tflite --size 150x36 --keys p --panel packing
picture all-five all-five --size 120x40 --at 9
