"""Prints the licences of the crates that the binary is linked with, which must go with any copy of it."""

from __future__ import annotations

import json
import subprocess
from pathlib import Path

NOTICES = ("LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE")


def cargo(*arguments: str) -> str:
    return subprocess.run(["cargo", *arguments, "--locked"], stdout=subprocess.PIPE, text=True, check=True).stdout


def main() -> None:
    tree = cargo("tree", "--edges", "normal,no-proc-macro", "--prefix", "none")
    linked = {" ".join(line.split()[:2]) for line in tree.splitlines()}
    # Most crates share a few texts.
    crates_by_text: dict[str, list[str]] = {}
    for crate in json.loads(cargo("metadata", "--format-version", "1"))["packages"]:
        name = f"{crate['name']} v{crate['version']}"
        if name in linked and crate["source"]:
            folder = Path(crate["manifest_path"]).parent
            files = sorted(file for file in folder.iterdir() if file.name.upper().startswith(NOTICES))
            texts = [file.read_text().strip() for file in files if file.is_file()]
            for text in texts or [f"{crate['license']}, as its manifest says. See {crate['repository']}"]:
                crates_by_text.setdefault(text, []).append(name)
    for text, names in crates_by_text.items():
        print(f"{'=' * 79}\n{', '.join(names)}\n\n{text}\n")


if __name__ == "__main__":
    main()
