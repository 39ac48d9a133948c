"""The hook of `vramscope record`. Python finds it through PYTHONPATH, and it waits for the program's `import torch`.

Nothing here may raise: an exception at the start breaks CUDA, and one in the OOM observer replaces the OOM.
"""

import atexit
import importlib.machinery
import importlib.util
import os
import sys

# This runs in every Python process of the job, however old, so `typing` is not imported and annotations are quoted.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

HERE = os.path.dirname(os.path.abspath(__file__))


def note(kind: str, text: str = "") -> None:
    """Tells vramscope what happened, by a file beside this one."""
    try:
        with open(os.path.join(HERE, "%s.%d" % (kind, os.getpid())), "ab") as notes:
            notes.write(os.fsencode(text) + b"\0")
    except OSError:
        pass


def harmless(function: "Callable[..., None]") -> "Callable[..., None]":
    def call(*args: object) -> None:
        try:
            function(*args)
        except Exception as error:
            note("failed", "%s: %s" % (type(error).__name__, error))

    return call


def tagged(path: str, tag: str) -> str:
    stem, extension = os.path.splitext(path)
    return "%s.%s%s" % (stem, tag, extension)


def write(path: str, snapshot: "dict[str, Any]") -> None:
    import pickle

    unfinished = "%s.%d.part" % (path, os.getpid())
    try:
        with open(unfinished, "wb") as file:
            pickle.dump(snapshot, file, protocol=4)
            file.flush()
            os.fsync(file.fileno())
        os.replace(unfinished, path)
    finally:
        if os.path.exists(unfinished):
            os.remove(unfinished)
    note("wrote", path)


def holds_oom(path: str) -> bool:
    """Only an `oom` event has this key."""
    import mmap

    if not os.path.isfile(path) or not os.path.getsize(path):
        return False
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(b"device_free") >= 0


class Recorder:
    def __init__(self, torch: "Any") -> None:
        self.torch = torch
        self.path: "str | None" = None
        self.devices: "dict[int, dict[str, Any]]" = {}
        self.record_history = torch.cuda.memory._record_memory_history

    def start(self) -> None:
        self.pid = os.getpid()
        self.record_history(stacks="python", max_entries=int(os.environ["VRAMSCOPE_MAX_EVENTS"]))
        # The program's own calls would erase the history or scramble its order. Its own dumps still get ours.
        self.torch.cuda.memory._record_memory_history = lambda *args, **kwargs: None
        self.torch._C._cuda_attach_out_of_memory_observer(harmless(self.at_oom))
        atexit.register(harmless(self.at_exit))
        note("started")
        # The first snapshot imports this, and an import inside atexit turns Ctrl-C's status into 1.
        importlib.import_module("torch._inductor.codecache")

    def rank(self) -> "int | None":
        text = os.environ.get("RANK") or os.environ.get("SLURM_PROCID") or os.environ.get("OMPI_COMM_WORLD_RANK") or ""
        distributed = sys.modules.get("torch.distributed")
        if not text and distributed and distributed.is_available() and distributed.is_initialized():
            return int(distributed.get_rank())
        return int(text) if text.isdigit() else None

    def claim_path(self) -> str:
        """No two processes of a run write the same file."""
        out = os.environ["VRAMSCOPE_OUT"]
        rank = self.rank()
        sizes = [os.environ.get(name) for name in ("WORLD_SIZE", "SLURM_NTASKS", "OMPI_COMM_WORLD_SIZE")]
        is_alone = rank is None or next(filter(None, sizes), None) == "1"
        path = out if is_alone else tagged(out, "rank%s" % rank)
        try:
            os.close(os.open(os.path.join(HERE, "claim.%s" % rank), os.O_CREAT | os.O_EXCL))
        except FileExistsError:
            path = tagged(path, "pid%d" % self.pid)
        return path

    def snapshot(self) -> "dict[str, Any]":
        snapshot: "dict[str, Any]" = self.torch.cuda.memory._snapshot()
        traced = {number for number, trace in enumerate(snapshot["device_traces"]) if trace}
        devices = []
        for number in sorted(traced | {segment["device"] for segment in snapshot["segments"]}):
            card = self.torch.cuda.get_device_properties(number)
            devices.append(dict(self.devices.get(number, {}), device=number, card=card.name, total=card.total_memory))
        snapshot["vramscope"] = dict(torch=str(self.torch.__version__), rank=self.rank(), devices=devices)
        return snapshot

    def at_oom(self, device: int, _segment: int, limit: int, _free: int) -> None:
        import threading

        # In the backward pass the event has no frames, but the main thread is still at the `.backward()` line.
        frame = sys._current_frames().get(threading.main_thread().ident or 0)
        frames = []
        while frame:
            if frame.f_globals is not globals():
                frames.append(dict(filename=frame.f_code.co_filename, line=frame.f_lineno, name=frame.f_code.co_name))
            frame = frame.f_back
        self.devices[device] = dict(limit=limit, oom_frames=frames)
        self.path = self.path or self.claim_path()
        write(self.path, self.snapshot())

    def at_exit(self) -> None:
        if os.getpid() != self.pid:
            return
        snapshot = self.snapshot()
        if not snapshot["vramscope"]["devices"]:
            return
        if not self.path:
            path = self.claim_path()
            if holds_oom(path):
                os.replace(path, tagged(path, "previous"))
                note("kept", tagged(path, "previous"))
            return write(path, snapshot)
        traces = [snapshot["device_traces"][device] for device in self.devices]
        requests = [[event["action"] for event in trace if event["action"] in ("alloc", "oom")] for trace in traces]
        if not all("oom" in actions for actions in requests):
            write(tagged(self.path, "exit"), snapshot)
        elif all(actions[-1] == "alloc" for actions in requests):
            write(self.path, snapshot)
        # Otherwise the OOM was the end, and the snapshot taken then is the better one.


class ImportWatcher:
    """Finds `torch` as Python would have, and acts once it is loaded."""

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "Any" = None
    ) -> "importlib.machinery.ModuleSpec | None":
        if name != "torch":
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            load = spec.loader.exec_module

            def load_and_attach(torch: "Any") -> None:
                load(torch)
                harmless(self.attach)(torch)

            spec.loader.exec_module = load_and_attach  # type: ignore[assignment,method-assign]
        return spec

    def attach(self, torch: "Any") -> None:
        sys.meta_path.remove(self)
        # Starting now would read PYTORCH_CUDA_ALLOC_CONF before the program has had its chance to set it.
        torch.cuda._lazy_call(harmless(Recorder(torch).start))


def run_hidden_sitecustomize() -> None:
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


note("loaded")
sys.meta_path.insert(0, ImportWatcher())
sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != HERE]
run_hidden_sitecustomize()
