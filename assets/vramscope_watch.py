"""The thread of `record --live`, which decides when to look at the allocator, and how closely."""

import os
import threading
import time
from typing import Any, Callable, Dict, List

# Seconds between two looks for the live file: the least, and the most at which its events are still copied one by one.
LEAST_INTERVAL, MOST_EXACT_INTERVAL = 0.5, 2.0
SHORT_HISTORY = 10_000
# Copying an event took 10 to 25 microseconds, by the depth of its stack. This leaves room for a faster processor.
LEAST_SECONDS_PER_EVENT = 5e-6
# A census walks all of Python's objects, so it gets this part of the live file's budget.
CENSUS_SHARE, LEAST_CENSUS_INTERVAL = 0.15, 10.0

Note = Callable[[str, str], None]
Tagged = Callable[[str, str], str]


class Watcher:
    """Keeps the live file up to date from a thread, in at most `share` of the time. At its first failure it stops."""

    def __init__(self, recorder: Any, module: Any, share: float, note: Note, tagged: Tagged) -> None:
        self.recorder = recorder
        self.note = note
        # Handing the GIL to and fro costs a little more than can be measured here.
        self.share = 0.9 * share
        self.next_census = time.monotonic() + LEAST_CENSUS_INTERVAL / 2
        self.has_traceless_look = True
        path = os.path.splitext(recorder.claim_path())[0] + ".live"
        while os.path.exists(path) and not (os.path.isfile(path) and module.is_live_file(path)):
            path = tagged(path, "pid%d" % os.getpid())
        if os.path.exists(path) and module.holds_oom(path):
            previous = tagged(path, "previous")
            while os.path.exists(previous) and not module.is_live_file(previous):
                previous = tagged(previous, "pid%d" % os.getpid())
            os.replace(path, previous)
            note("kept", previous)
        self.file: Any = module.LiveFile(path, recorder.identity(), int(os.environ["VRAMSCOPE_MAX_EVENTS"]))
        note("live", path)
        threading.Thread(target=self.watch, name="vramscope", daemon=True).start()

    def attempt(self, action: Callable[[], None]) -> None:
        try:
            if self.file and os.getpid() == self.recorder.pid:
                action()
        except Exception as error:
            self.file = None
            self.note("failed", "the live file ends here: %s: %s" % (type(error).__name__, error))

    def watch(self) -> None:
        interval = LEAST_INTERVAL
        was_dear = False
        while self.file:
            time.sleep(interval)
            with self.recorder.lock:
                self.attempt(self.count_tensors)
                started = time.thread_time()
                self.attempt(self.look)
                interval = max((time.thread_time() - started) / (self.share * (1 - CENSUS_SHARE)), LEAST_INTERVAL)
                is_dear = interval > MOST_EXACT_INTERVAL
                if self.file and self.file.is_exact and is_dear:
                    # With a short history, one dear look was something else, such as a collection of garbage.
                    self.file.is_exact = not was_dear and sum(self.file.written.values()) < SHORT_HISTORY
                    interval = MOST_EXACT_INTERVAL
                was_dear = is_dear

    def look(self) -> None:
        memory = self.recorder.torch.cuda.memory
        if self.file.is_exact and self.would_stall():
            self.file.is_exact = False
        if not self.file.is_exact and self.has_traceless_look:
            try:
                segments = memory.memory_snapshot(include_traces=False)
            except (TypeError, AttributeError):
                self.has_traceless_look = False
            else:
                self.file.add(segments, [], dict(cards=self.cards(segments)))
                return
        snapshot = memory._snapshot()
        traces = snapshot["device_traces"] if self.file.is_exact else []
        segments = snapshot["segments"]
        self.file.add(segments, traces, dict(self.settings(snapshot), cards=self.cards(segments)))

    def would_stall(self) -> bool:
        """Whether copying the new events would hold up the job, only to be the last exact look."""
        events = 0
        for card in self.file.facts.get("cards", []):
            counts = self.recorder.torch.cuda.memory.memory_stats_as_nested_dict(card["device"])["allocation"]["all"]
            # A free is requested, and then completed.
            events += counts["allocated"] + 2 * counts["freed"]
        seconds = (events - sum(self.file.written.values())) * LEAST_SECONDS_PER_EVENT
        return events >= SHORT_HISTORY and bool(seconds > MOST_EXACT_INTERVAL * self.share)

    def settings(self, snapshot: Dict[str, Any]) -> Dict[str, Any]:
        settings = snapshot.get("allocator_settings", {})
        return dict(conf=settings.get("PYTORCH_CUDA_ALLOC_CONF") or settings.get("PYTORCH_ALLOC_CONF") or "")

    def cards(self, segments: List[Dict[str, Any]]) -> List[Dict[str, Any]]:
        """It makes no call of the driver, since the program may be capturing a graph."""
        cards = {card["device"]: card for card in self.file.facts.get("cards", [])}
        for number in {segment["device"] for segment in segments} - set(cards):
            card = self.recorder.torch.cuda.get_device_properties(number)
            cards[number] = dict(device=number, card=card.name, total=card.total_memory)
        return list(cards.values())

    def count_tensors(self) -> None:
        """Gradients come and go between two of these, so only what stays is noted."""
        if time.monotonic() < self.next_census:
            return
        started = time.thread_time()
        lasting = []
        try:
            census = self.recorder.census.Census(self.recorder.torch)
            for number in [card["device"] for card in self.file.facts.get("cards", [])]:
                tensors = census.of_device(number)["tensors"]
                lasting += [[number, each["address"], each["role"]] for each in tensors if each["role"] != "gradients"]
        except RuntimeError:
            # The program changed a dict under us. The next census will do.
            pass
        else:
            self.file.note(dict(tensors=lasting))
        cost = time.thread_time() - started
        self.next_census = time.monotonic() + max(cost / (self.share * CENSUS_SHARE), LEAST_CENSUS_INTERVAL)

    def take(self, snapshot: Dict[str, Any]) -> None:
        """One that the recorder has taken for itself, at an OOM or at exit."""
        noted = snapshot["vramscope"]
        keys = "device", "card", "total", "limit", "outside"
        cards = [{key: device[key] for key in keys if key in device} for device in noted["devices"]]
        facts = dict(self.settings(snapshot), cards=cards, failed_at=noted["failed_at"])
        self.attempt(lambda: self.file.add(snapshot["segments"], snapshot["device_traces"], facts))

    def end(self) -> None:
        self.attempt(lambda: self.file.end())
        self.file = None
