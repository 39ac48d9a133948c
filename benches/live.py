"""What `record --live` takes of a training job that makes so many events a second. It needs PyTorch and a GPU:

    vramscope record --live -o bench.pickle -- python benches/live.py --rate 5000
    vramscope explain bench.live --format json    # for `live_file.gaps`
"""

from __future__ import annotations

import argparse
import resource
import sys
import time
from typing import Any, Callable

import torch


def events() -> int:
    stats = torch.cuda.memory_stats()
    return int(stats["allocation.all.allocated"] + stats["allocation.all.freed"] + stats["active.all.freed"])


def recorder_seconds() -> float:
    """The processor time of the recorder's thread, all of which it takes with the GIL held."""
    for thread, top in sys._current_frames().items():
        frame: Any = top
        while frame and not frame.f_code.co_filename.endswith("vramscope/worker.py"):
            frame = frame.f_back
        if frame:
            return time.clock_gettime(time.pthread_getcpuclockid(thread))
    return 0.0


def under(frames: int, action: Callable[[], None]) -> None:
    """As under a trainer and its launcher."""
    under(frames - 1, action) if frames else action()


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--rate", type=int, default=5000, help="events a second")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--tensors", type=int, default=0, help="further live tensors")
    options = parser.parse_args()

    layer = torch.nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 12).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    crowd = [torch.empty(1000, device="cuda") for _ in range(options.tensors)]

    def step() -> None:
        model(torch.empty(8, 128, 256, device="cuda")).sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    step()
    first, began, before = events(), time.monotonic(), recorder_seconds()
    while time.monotonic() < began + options.seconds:
        under(20, step)
        time.sleep(max(began + (events() - first) / options.rate - time.monotonic(), 0))
    seconds = time.monotonic() - began
    share = (recorder_seconds() - before) / seconds
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(f"{(events() - first) / seconds:,.0f} events a second, {len(crowd):,} further tensors: ", end="")
    print(f"the recorder took {share:.1%} of the time. Peak host memory {memory:,} MiB")


main()
