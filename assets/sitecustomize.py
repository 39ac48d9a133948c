"""The hook of `vramscope record`. Python finds it through PYTHONPATH, and it waits for the program's `import torch`.

Nothing here may raise: an exception at the start breaks CUDA, and one in the OOM observer replaces the OOM.
"""

import atexit
import importlib.machinery
import importlib.util
import os
import sys
import time

# This runs in every Python process of the job, however old, so `typing` is not imported and annotations are quoted.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

HERE = os.path.dirname(os.path.abspath(__file__))
# Seconds between two saves of caught OOMs. Within these bounds it is four times what a save takes.
LEAST_PAUSE, MOST_PAUSE = 1.0, 3.0
MOST_POOLS = 256
# Seconds that a process waits for vramscope to stop it.
MOST_WAIT = 120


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


def load(name: str) -> "Any":
    """A module from beside this file, which is not on the program's path."""
    spec = importlib.machinery.PathFinder.find_spec(name, [HERE])
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def tagged(path: str, tag: str) -> str:
    stem, extension = os.path.splitext(path)
    return "%s.%s%s" % (stem, tag, extension)


def may_replace(path: str) -> bool:
    """Only an empty file or a snapshot may go."""
    if not os.path.isfile(path):
        return not os.path.exists(path)
    with open(path, "rb") as file:
        head = file.read(64)
    return not head or head.startswith(b"\x80") and b"segments" in head


def vacant(path: str) -> str:
    """That name, or one like it if some other file has it."""
    while not may_replace(path):
        path = tagged(path, "pid%d" % os.getpid())
    return path


def write(path: str, snapshot: "dict[str, Any]") -> None:
    import pickle
    import shutil

    target = os.path.realpath(path)
    unfinished = "%s.%d.part" % (target, os.getpid())
    try:
        with open(unfinished, "wb") as file:
            pickle.dump(snapshot, file, protocol=4)
            file.flush()
            os.fsync(file.fileno())
        if os.path.exists(target) and os.stat(target).st_nlink > 1:
            shutil.copyfile(unfinished, target)
        else:
            os.replace(unfinished, target)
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


def keep_earlier_oom(path: str) -> None:
    import shutil

    if holds_oom(path):
        previous = vacant(tagged(path, "previous"))
        shutil.copyfile(path, previous)
        note("kept", previous)


class Recorder:
    def __init__(self, torch: "Any") -> None:
        import threading

        self.torch = torch
        self.path: "str | None" = None
        self.devices: "dict[int, dict[str, Any]]" = {}
        self.pools: "list[dict[str, Any]]" = []
        self.record_history = torch.cuda.memory._record_memory_history
        # Threads can run out of memory together.
        self.lock = threading.RLock()
        self.next_save = 0.0
        self.has_unsaved_oom = False
        self.pid: "int | None" = None
        self.census = load("vramscope_census")
        self.claimed: "str | None" = None
        self.failed_at: "float | None" = None
        self.live: "Any" = None

    def watch_pools(self) -> None:
        """A snapshot does not say how a pool was made."""
        import functools
        import inspect

        kind = getattr(self.torch.cuda.memory, "MemPool", None)
        if kind is None:
            return
        create = kind.__init__

        def remember(pool: "Any", args: "Any", kwargs: "Any") -> None:
            given = inspect.signature(create).bind(pool, *args, **kwargs).arguments
            rules = {name: bool(given.get(name)) for name in ("no_split", "use_on_oom")}
            self.pools.append(dict(rules, id=list(pool.id)))
            del self.pools[:-MOST_POOLS]

        @functools.wraps(create)
        def create_and_remember(pool: "Any", *args: object, **kwargs: object) -> None:
            create(pool, *args, **kwargs)
            harmless(remember)(pool, args, kwargs)

        kind.__init__ = create_and_remember

    def start(self) -> None:
        self.pid = os.getpid()
        self.record_history(stacks="python", max_entries=int(os.environ["VRAMSCOPE_MAX_EVENTS"]))
        # The program's own calls would erase the history or scramble its order. Its own dumps still get ours.
        self.torch.cuda.memory._record_memory_history = lambda *args, **kwargs: None
        self.torch._C._cuda_attach_out_of_memory_observer(harmless(self.at_oom))
        atexit.register(harmless(self.at_exit))
        note("started")
        # The first snapshot imports this, and an import inside atexit turns Ctrl-C's status into 1. Its `codecache`
        # must be left alone: on PyTorch 2.1 that forks compile workers.
        importlib.import_module("torch._inductor")
        share = float(os.environ.get("VRAMSCOPE_LIVE_SHARE") or 0)
        if share:
            self.live = load("vramscope_watch").Watcher(self, load("vramscope_live"), share, note, tagged)

    def identity(self) -> "dict[str, Any]":
        """`run` is when `record` started, which tells this run's files from an earlier one's."""
        run = int(os.environ["VRAMSCOPE_RUN"])
        return dict(torch=str(self.torch.__version__), rank=self.rank(), run=run, pid=self.pid)

    def rank(self) -> "int | None":
        text = os.environ.get("RANK") or os.environ.get("SLURM_PROCID") or os.environ.get("OMPI_COMM_WORLD_RANK") or ""
        distributed = sys.modules.get("torch.distributed")
        if not text and distributed and distributed.is_available() and distributed.is_initialized():
            return int(distributed.get_rank())
        return int(text) if text.isdigit() else None

    def claim_path(self) -> str:
        """No two processes of a run write the same file."""
        if self.claimed:
            return self.claimed
        out = os.environ["VRAMSCOPE_OUT"]
        rank = self.rank()
        sizes = [os.environ.get(name) for name in ("WORLD_SIZE", "SLURM_NTASKS", "OMPI_COMM_WORLD_SIZE")]
        is_alone = rank is None or next(filter(None, sizes), None) == "1"
        path = out if is_alone else tagged(out, "rank" + str(rank))
        try:
            os.close(os.open(os.path.join(HERE, "claim.%s" % rank), os.O_CREAT | os.O_EXCL))
        except FileExistsError:
            path = tagged(path, "pid%d" % os.getpid())
        self.claimed = vacant(path)
        return self.claimed

    def snapshot(self) -> "dict[str, Any]":
        snapshot: "dict[str, Any]" = self.torch.cuda.memory._snapshot()
        traced = {number for number, trace in enumerate(snapshot["device_traces"]) if trace}
        devices = []
        for number in sorted(traced | {segment["device"] for segment in snapshot["segments"]}):
            card = self.torch.cuda.get_device_properties(number)
            devices.append(dict(self.devices.get(number, {}), device=number, card=card.name, total=card.total_memory))
        harmless(self.note_cards)(devices)
        harmless(self.note_tensors)(devices)
        snapshot["vramscope"] = dict(self.identity(), devices=devices, pools=list(self.pools), failed_at=self.failed_at)
        if self.live:
            self.live.take(snapshot)
        return snapshot

    def note_cards(self, devices: "list[dict[str, Any]]") -> None:
        cuda = self.torch.cuda
        for device in devices:
            free, total = cuda.mem_get_info(device["device"])
            device["outside"] = max(total - free - cuda.memory_reserved(device["device"]), 0)
            if "limit" not in device and hasattr(cuda, "get_per_process_memory_fraction"):
                device["limit"] = round(cuda.get_per_process_memory_fraction(device["device"]) * total)

    def note_tensors(self, devices: "list[dict[str, Any]]") -> None:
        if devices:
            census = self.census.Census(self.torch)
            for device in devices:
                device["census"] = census.of_device(device["device"])

    def count_iterations(self) -> None:
        wanted = int(os.environ.get("VRAMSCOPE_ITERATIONS") or 0)
        if wanted:
            load("vramscope_iterations").Iterations(self.torch, wanted, lambda: note("iteration"), self.stop)

    def stop(self) -> None:
        """Saves, and waits to be killed with the other ranks. An exit would let a script go on to its next command."""
        if os.getpid() != self.pid:
            return
        harmless(self.at_exit)()
        for stream in sys.stdout, sys.stderr:
            harmless(lambda each: each.flush())(stream)
        note("done")
        deadline = time.monotonic() + MOST_WAIT
        while os.path.isdir(HERE) and time.monotonic() < deadline:
            time.sleep(0.1)
        os._exit(0)

    def at_oom(self, device: int, _segment: int, limit: int, _free: int) -> None:
        import threading

        # In the backward pass the event has no frames, but the main thread is still at the `.backward()` line.
        frame = sys._current_frames().get(threading.main_thread().ident or 0)
        frames = []
        while frame:
            if frame.f_globals is not globals():
                frames.append(dict(filename=frame.f_code.co_filename, line=frame.f_lineno, name=frame.f_code.co_name))
            frame = frame.f_back
        with self.lock:
            self.devices[device] = dict(limit=limit, oom_frames=frames)
            self.failed_at = time.time()
            if self.has_unsaved_oom:
                return
            self.has_unsaved_oom = True
            if time.monotonic() >= self.next_save:
                self.save_oom()
            elif threading.main_thread().is_alive():
                threading.Thread(target=harmless(self.save_oom_soon), name="vramscope", daemon=False).start()
            else:
                threading.Timer(self.next_save - time.monotonic(), harmless(self.save_oom)).start()

    def save_oom_soon(self) -> None:
        import threading

        # Python waits for this thread before it exits, even in a forked child, so the wait ends with the program.
        threading.main_thread().join(self.next_save - time.monotonic())
        self.save_oom()

    def save_oom(self) -> None:
        with self.lock:
            self.has_unsaved_oom = False
            started = time.monotonic()
            snapshot = self.snapshot()
            self.path = self.path or self.claim_path()
            # By now a short history may have lost it, and the earlier file is then the only evidence.
            if any("oom" in actions for actions in self.requests(snapshot)):
                write(self.path, snapshot)
            ended = time.monotonic()
            self.next_save = ended + min(max(4 * (ended - started), LEAST_PAUSE), MOST_PAUSE)

    def requests(self, snapshot: "dict[str, Any]") -> "list[list[str]]":
        """How each request ended, for each GPU that has run out of memory."""
        traces = [snapshot["device_traces"][device] for device in self.devices]
        return [[event["action"] for event in trace if event["action"] in ("alloc", "oom")] for trace in traces]

    def at_exit(self) -> None:
        if os.getpid() != self.pid:
            return
        with self.lock:
            snapshot = self.snapshot()
            if self.live:
                self.live.end()
            requests = self.requests(snapshot)
            if not snapshot["vramscope"]["devices"]:
                return
            if not self.path:
                self.path = self.claim_path()
                keep_earlier_oom(self.path)
                write(self.path, snapshot)
            elif not all("oom" in actions for actions in requests):
                write(vacant(tagged(self.path, "exit")), snapshot)
            elif self.has_unsaved_oom or all(actions[-1] == "alloc" for actions in requests):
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
        recorder = Recorder(torch)
        torch.cuda._lazy_call(harmless(recorder.start))
        recorder.watch_pools()
        recorder.count_iterations()


def run_hidden_sitecustomize() -> None:
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


note("loaded")
# Under a `record` inside another, the inner one's hook is loaded first, and it alone records.
if any(type(finder).__name__ == "ImportWatcher" and type(finder).__module__ == __name__ for finder in sys.meta_path):
    note("nested")
else:
    sys.meta_path.insert(0, ImportWatcher())
sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != HERE]
run_hidden_sitecustomize()
