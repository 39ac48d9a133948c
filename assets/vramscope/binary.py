"""The `vramscope` program that came with this package, which makes every report."""

from __future__ import annotations

import functools
import os
import subprocess
import sys
from importlib import metadata
from itertools import chain
from typing import Iterator

NAME = "vramscope.exe" if os.name == "nt" else "vramscope"


class Error(Exception):
    """A file cannot be read, or does not have what was asked of it."""


@functools.lru_cache(maxsize=None)
def find() -> str:
    """Under `vramscope record`, this package is that program's copy. The PATH may have another release, or none."""
    folder = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    supervisor = os.environ.get("VRAMSCOPE_BINARY")
    # `pip install --target` moves it, and leaves its list of files as it was. With `-e` the list is elsewhere.
    for path in chain([os.path.join(folder, "bin", NAME)], listed([folder]), [supervisor], listed(sys.path)):
        if path and os.path.isfile(path):
            return path
    raise Error(f"the package in {folder} lacks its program; install vramscope again")


def listed(folders: list[str]) -> Iterator[str]:
    for installed in metadata.distributions(name="vramscope", path=folders):
        yield from (str(file.locate()) for file in installed.files or () if file.name == NAME)


def run(arguments: list[str], text: str = "") -> str:
    """Gives its output. `text` is its input."""
    done = subprocess.run([find(), *arguments], input=text, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        said = done.stderr.strip()
        raise Error(said.partition("error: ")[2] or said or f"vramscope ended with the status {done.returncode}")
    return done.stdout
