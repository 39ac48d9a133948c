"""Checksums of the program's own source files, by which a report knows that a file is still the one that ran."""

from __future__ import annotations

import functools
import os
import sys
from binascii import crc32
from types import ModuleType

from .packages import USUAL_FOLDERS

MAX_FILES = 1000
MAX_BYTES = 4 << 20
# Reading through this wakes no lazy module.
NAMESPACE = vars(ModuleType)["__dict__"]


def checksums(packages: list[str], started: float) -> list[list[int | None]]:
    """Of each file's path, and of its content. A snapshot may be shared, so the paths themselves are left out."""
    libraries = (os.path.dirname(os.__file__), os.path.dirname(__file__), *packages)
    modules = [each for each in list(sys.modules.values()) if issubclass(type(each), ModuleType)]
    paths = [NAMESPACE.__get__(module).get("__file__") for module in modules]
    own = [
        path
        for path in paths
        if type(path) is str
        and path.endswith(".py")
        and not path.startswith(libraries)
        and not any(usual in path for usual in USUAL_FOLDERS)
    ]
    return [[crc32(os.fsencode(path)), of_content(path, started)] for path in own[:MAX_FILES]]


@functools.lru_cache(maxsize=None)
def of_content(path: str, started: float) -> int | None:
    """None if it has been written to since the run began, and so may not be what Python read."""
    try:
        facts = os.stat(path)
        if max(facts.st_mtime, facts.st_ctime) > started or not os.path.isfile(path):
            return None
        with open(path, "rb") as file:
            return crc32(file.read(MAX_BYTES))
    except OSError:
        return None
