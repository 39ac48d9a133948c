"""Times the Python interface, on a job of this many steps: `python benches/interface.py 50`."""

from __future__ import annotations

import os
import sys
import tempfile
import time

import torch
import vramscope
from torch import nn


def train(model: nn.Module, optimizer: torch.optim.Optimizer, steps: int) -> None:
    for _ in range(steps):
        model(torch.randn(256, 512, device="cuda")).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def main() -> None:
    steps = int(sys.argv[1])
    model = nn.Sequential(*[nn.Sequential(nn.Linear(512, 512), nn.GELU()) for _ in range(12)]).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    train(model, optimizer, 1)
    with tempfile.TemporaryDirectory() as folder:
        file = os.path.join(folder, "run.pickle")
        with vramscope.record(file):
            train(model, optimizer, steps)
            times = [time.perf_counter()]
            vramscope.explain()
            times.append(time.perf_counter())
        times.append(time.perf_counter())
        events = vramscope.explain(file).devices[0].events
        times.append(time.perf_counter())
    now, save, read = (later - earlier for earlier, later in zip(times, times[1:]))
    print(f"{events:,} events: explain() {now:.2f} s, the end of record {save:.2f} s, explain(file) {read:.2f} s")


if __name__ == "__main__":
    main()
