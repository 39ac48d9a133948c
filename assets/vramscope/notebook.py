"""`%load_ext vramscope`: the verdict under a cell's OOM, and word to later cells of what that cell still holds.

It frees nothing, since the user may want `%debug`.
"""

from __future__ import annotations

import re
import sys
import textwrap
import traceback
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Iterator

from . import api, binary
from .recording import Console, snapshot_now
from .shell import note_running_cell

if TYPE_CHECKING:
    from .leftovers import FailedCell, Leftovers
    from .recorder import Recorder

IS_OOM = re.compile(r"out of memory|outofmemory", re.IGNORECASE)
# An error with none of these is not worth reading as a log.
ABOUT_MEMORY = re.compile(r"out of memory|outofmemory|\boom\b|alloc|exhausted", re.IGNORECASE)
# Less than this share of what was live at the failure is not worth a word.
MIN_SHARE = 0.1
MAX_NAMES = 4
WIDTH = 100
MAX_FAILED_CELLS = 8
# IPython keeps a traceback in two places of its own.
RELEASE = """\
    import gc, sys
    sys.last_traceback = sys.last_value = sys.last_exc = None
    get_ipython().InteractiveTB.tb = get_ipython().last_execution_result = None
    gc.collect()"""


class CellConsole(Console):
    def show(self, text: str) -> None:
        """A notebook would break lines within words. Code is left whole, so that it can be pasted."""
        joined = re.sub(r"`[^`\n]*`", lambda code: code[0].replace(" ", "\0"), f"vramscope: {text}")
        wrapper = textwrap.TextWrapper(WIDTH, break_long_words=False, break_on_hyphens=False)
        self.write("\n" + "\n".join(map(wrapper.fill, joined.splitlines())).replace("\0", " "))


class Notebook:
    def __init__(self) -> None:
        self.console = CellConsole()
        # As the running cell began: the count of events by GPU, when the last OOM was, and the id of the last error.
        self.events_before: list[int] = []
        self.oom_before: float | None = None
        self.error_before = 0
        # Those that may still hold memory.
        self.failed: list[FailedCell] = []

    def callbacks(self) -> dict[str, Any]:
        return dict(pre_run_cell=self.before_cell, post_run_cell=self.after_cell)

    def before_cell(self, info: Any) -> None:
        self.console.attempt(lambda: note_running_cell(info.raw_cell))
        if not is_inside_cell():
            self.console.attempt(self.note_start)

    def after_cell(self, result: Any) -> None:
        # IPython would show an exception of ours, and `%debug` would then open that.
        if not is_inside_cell():
            self.console.attempt(lambda: self.review(result))

    def note_start(self) -> None:
        self.error_before = id(getattr(sys, "last_value", None))
        recorder = running_recorder()
        if recorder:
            self.events_before, self.oom_before = recorder.process.totals.events(), recorder.failed_at

    def review(self, result: Any) -> None:
        # `%run` shows the traceback itself, and the cell then counts as a success.
        shown = getattr(sys, "last_value", None)
        error = getattr(result, "error_in_exec", None) or (shown if id(shown) != self.error_before else None)
        said = "".join(map(summary, chain_of(error)))
        recorder = running_recorder()
        if recorder and recorder.failed_at != self.oom_before and IS_OOM.search(said):
            self.explain_oom(recorder, f"In[{result.execution_count}]" if result.execution_count else "A cell")
            return
        if ABOUT_MEMORY.search(said):
            self.explain_message(error)
        if recorder and self.failed:
            has_used_gpu = recorder.process.totals.events() != self.events_before
            if has_used_gpu or not self.failed[-1].is_told_of:
                self.tell_of_leftovers(recorder)

    def explain_oom(self, recorder: Recorder, name: str) -> None:
        from .leftovers import FailedCell

        device, failure = list(recorder.failures.items())[-1]
        ended = recorder.process.totals.events()
        cell = FailedCell(name, self.events_before or [0] * len(ended), ended, failure.live)
        self.failed = [*self.failed, cell][-MAX_FAILED_CELLS:]
        verdict = binary.run(["explain", "--brief", "--gpu", str(device), snapshot_now()])
        self.console.show(f"{verdict}\nFor the whole report: `import vramscope; vramscope.explain()`")
        # To run the cell again would else fail by this.
        for left in search_for_leftovers([cell], recorder):
            if left.in_traceback >= MIN_SHARE * max(cell.live, 1):
                self.console.show(f"its traceback holds {size(left.in_traceback)}. Release that first:\n{RELEASE}")

    def explain_message(self, error: Any) -> None:
        """PyTorch's allocator did not refuse it, but another library's may have."""
        log = "".join(traceback.format_exception(type(error), error, error.__traceback__))
        with suppress(binary.Error):
            self.console.show(binary.run(["explain", "--brief", "-"], log).rstrip())

    def tell_of_leftovers(self, recorder: Recorder) -> None:
        cells, self.failed = self.failed, []
        for cell, left in zip(cells, search_for_leftovers(cells, recorder)):
            least = max(MIN_SHARE * cell.live, 1)
            if left.in_traceback + left.in_garbage >= least:
                self.console.show(hidden_memory(cell.name, left))
                self.failed.append(cell)
            # The user can see a variable, and may mean to keep it, so it is named only once.
            if not cell.is_told_of and sum(left.in_variables.values()) >= least:
                self.console.show(named_memory(cell.name, left))
            cell.is_told_of = True


def search_for_leftovers(cells: list[FailedCell], recorder: Recorder) -> list[Leftovers]:
    """Empty if the search fails."""
    from .leftovers import leftovers

    found: list[Leftovers] = []
    recorder.search(lambda: found.extend(leftovers(cells, recorder)))
    return found


def is_inside_cell() -> bool:
    """A magic such as `%%capture` runs its body as a cell of its own."""
    frames = traceback.walk_stack(sys._getframe(1))
    return any(frame.f_code.co_name == "run_code" and "IPython" in frame.f_code.co_filename for frame, _ in frames)


def running_recorder() -> Recorder | None:
    recorder = api.lasting[None].recorder
    return recorder if recorder and recorder in recorder.process.recorders else None


def chain_of(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def summary(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(type(error), error))


def size(count: int) -> str:
    return f"{count / (1 << 30):.2f} GiB" if count >= 1 << 30 else f"{count / (1 << 20):.0f} MiB"


def hidden_memory(cell: str, left: Leftovers) -> str:
    opening = f"{cell} ran out of memory, and still holds {size(left.in_traceback + left.in_garbage)} of the GPU"
    if not left.in_traceback:
        return f"{opening} as garbage. To release it:\n    import gc; gc.collect()"
    return f"{opening} through its traceback. To release it:\n{RELEASE}"


def named_memory(cell: str, left: Leftovers) -> str:
    names = ", ".join(f"`{name}` ({size(held)})" for name, held in left.in_variables.most_common(MAX_NAMES))
    return f"{cell} ran out of memory, and its tensors are still on the GPU, in {names}. `del` what you do not need."


# By the id of its shell.
loaded: dict[int, Notebook] = {}


def load_ipython_extension(shell: Any) -> None:
    unload_ipython_extension(shell)
    api.start()
    notebook = loaded[id(shell)] = Notebook()
    notebook.note_start()
    for event, callback in notebook.callbacks().items():
        shell.events.register(event, callback)


def unload_ipython_extension(shell: Any) -> None:
    """The recording goes on, as after `start()`."""
    notebook = loaded.pop(id(shell), None)
    for event, callback in notebook.callbacks().items() if notebook else ():
        shell.events.unregister(event, callback)
