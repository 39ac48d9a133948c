"""Acts on a module once the program itself has imported it."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec, SourceFileLoader

# Every Python process of the job loads this, and `typing` is slow to import.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from types import ModuleType


def after_import(name: str, action: Callable[[ModuleType], None]) -> Callable[[], None]:
    """Gives what calls that off."""
    watcher = ImportWatcher(name, action)
    if name in sys.modules:
        action(sys.modules[name])
    else:
        sys.meta_path.insert(0, watcher)
    return watcher.withdraw


class ImportWatcher:
    """Finds the module as Python would have."""

    def __init__(self, name: str, action: Callable[[ModuleType], None]) -> None:
        self.name = name
        self.action = action
        # Another tool's watcher may ask all the finders in its turn.
        self.is_finding = False

    def withdraw(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self.name or self.is_finding:
            return None
        self.is_finding = True
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self.is_finding = False
        if spec and isinstance(spec.loader, SourceFileLoader):
            load = spec.loader.exec_module

            def load_and_act(module: ModuleType) -> None:
                load(module)
                if self in sys.meta_path:
                    self.withdraw()
                    self.action(module)

            spec.loader.exec_module = load_and_act  # type: ignore[method-assign]
        return spec
