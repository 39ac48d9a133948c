"""Which rank of its job this process is."""

from __future__ import annotations

import functools
import multiprocessing
import os
from typing import Any, NamedTuple

from .channel import Channel
from .imports import after_import

# A scheduler sets these for each task that it starts, and the workers of a task inherit them.
TASK_VARIABLES = [("SLURM_PROCID", "SLURM_NTASKS"), ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")]


class Rank(NamedTuple):
    number: int | None
    is_alone: bool


class RankFinder:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        # Kept, since a program may destroy its process group before it ends.
        self.of_group: Rank | None = None
        after_import("torch.distributed.distributed_c10d", lambda c10d: channel.attempt(lambda: self.watch(c10d)))

    def watch(self, c10d: Any) -> None:
        update = c10d._update_default_pg

        def remember(group: Any) -> None:
            self.of_group = Rank(group.rank(), is_alone=group.size() == 1)

        @functools.wraps(update)
        def update_and_remember(group: Any) -> None:
            update(group)
            if group is not None:
                self.channel.attempt(lambda: remember(group))

        c10d._update_default_pg = update_and_remember

    def find(self) -> Rank:
        # A rank of a larger job may have a group of its own, of one.
        if self.of_group and not self.of_group.is_alone:
            return self.of_group
        variables = [("RANK", "WORLD_SIZE")]
        if multiprocessing.parent_process() is None:
            variables += TASK_VARIABLES
        for rank, size in variables:
            number = os.environ.get(rank, "")
            if number.isdecimal():
                return Rank(int(number), is_alone=os.environ.get(size) == "1")
        return self.of_group or Rank(None, is_alone=True)
