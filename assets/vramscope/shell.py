"""What IPython, and so a notebook, adds to a process. It never imports IPython."""

from __future__ import annotations

import sys
from typing import Any

MAX_CELLS = 10_000

noted_cells: dict[str, int] = {}


def running_shell() -> Any:
    kind = getattr(sys.modules.get("IPython.core.interactiveshell"), "InteractiveShell", None)
    return getattr(kind, "_instance", None)


def note_running_cell(source: str) -> None:
    """From release 8 on, IPython does this itself."""
    shell = running_shell()
    if not hasattr(shell.compile, "_filename_map"):
        noted_cells[shell.compile.get_code_name(source, source, shell.execution_count)] = shell.execution_count


def cell_names() -> dict[str, str]:
    """By the made-up file that each was compiled as."""
    files = getattr(getattr(running_shell(), "compile", None), "_filename_map", noted_cells)
    return {file: f"In[{number}]" for file, number in list(files.items())[-MAX_CELLS:]}


def is_shells_own(name: str, value: object) -> bool:
    """Such as `exit` and `_`, unless the user has assigned to that name. `Out` stands for all that keep an output."""
    hidden = getattr(running_shell(), "user_ns_hidden", {})
    return name in hidden and hidden[name] is value
