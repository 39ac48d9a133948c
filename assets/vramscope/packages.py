"""Finds the installed packages that a path does not give away, as after `pip install --target`."""

from __future__ import annotations

import functools
import glob
import os
import sys

USUAL_FOLDERS = ("site-packages", "dist-packages")


def installed_packages() -> list[str]:
    """The folder or the one file of each that is imported. The program's own code may lie beside them."""
    # The cache also has the folders that were on the path only for an import.
    searched = {each for each in [*sys.path, *list(sys.path_importer_cache)] if type(each) is str}
    folders = sorted(each for each in searched if not any(usual in each for usual in USUAL_FOLDERS))
    installed = [package for folder in folders for package in installed_in(folder)]
    # No frame can be in the others, and a snapshot may be shared.
    return [package for package in installed if os.path.splitext(os.path.basename(package))[0] in sys.modules]


@functools.lru_cache(maxsize=None)
def installed_in(folder: str) -> list[str]:
    """An installer lists the files of each in a `RECORD`. That of an editable one has none of its code."""
    names: set[str] = set()
    for record in glob.glob(os.path.join(glob.escape(folder), "*.dist-info", "RECORD")):
        try:
            with open(record, encoding="utf-8", errors="replace") as rows:
                paths = [row.partition(",")[0] for row in rows]
        except OSError:
            continue
        names.update(path.partition("/")[0] for path in paths if path.endswith(".py") and not path.startswith(".."))
    # A frame has the path as it was imported, which newer Pythons make absolute.
    spellings = {folder, os.path.abspath(folder), os.path.join(os.getcwd(), folder)} if names else ()
    return sorted({os.path.join(each, name) for name in names for each in spellings})
