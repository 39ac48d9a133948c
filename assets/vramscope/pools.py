"""The rules of each `MemPool`, which a snapshot does not give."""

from __future__ import annotations

import functools
import inspect
from collections import deque
from typing import Any

import torch

from .channel import Channel

MAX_POOLS = 256


def watch_pools(channel: Channel) -> deque[dict[str, Any]]:
    """What it gives is filled as the program makes its pools."""
    pools: deque[dict[str, Any]] = deque(maxlen=MAX_POOLS)
    kind = getattr(torch.cuda.memory, "MemPool", None)
    if kind is None:
        return pools
    create = kind.__init__

    def remember(pool: Any, args: Any, kwargs: Any) -> None:
        given = inspect.signature(create).bind(pool, *args, **kwargs).arguments
        rules = {name: bool(given.get(name)) for name in ("no_split", "use_on_oom")}
        pools.append(dict(rules, id=list(pool.id)))

    @functools.wraps(create)
    def create_and_remember(pool: Any, *args: object, **kwargs: object) -> None:
        create(pool, *args, **kwargs)
        channel.attempt(lambda: remember(pool, args, kwargs))

    kind.__init__ = create_and_remember
    return pools
