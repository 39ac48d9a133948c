"""First fit, to start from. Watch it with: vramscope churn --program 'python3 mine.py' --watch"""

import sys

pool = 0
live: dict[int, tuple[int, int]] = {}  # for each id, where its block starts and ends


def alloc(block_id: int, size: int, align: int) -> str:
    """Returns "OFFSET", or "OFFSET SIZE" if the block is larger than was asked, or "oom"."""
    offset = 0
    # The end of the pool closes the last gap.
    for start, end in sorted(live.values()) + [(pool, pool)]:
        offset += -offset % align
        if offset + size <= start:
            live[block_id] = (offset, offset + size)
            return f"{offset} # the first gap that fits ends at {start}"  # what follows a # is shown in Why
        offset = end
    return "oom # no gap is large enough"


# One line comes in, and one must go out. To print anything else, use file=sys.stderr.
for line in sys.stdin:
    verb, *words = line.split()
    numbers = [int(word) for word in words]
    answer = "ok"
    if verb == "start":  # start POOL
        pool = numbers[0]
    elif verb == "alloc":  # alloc ID SIZE ALIGN
        answer = alloc(*numbers)
    elif verb == "free":  # free ID
        del live[numbers[0]]
    print(answer, flush=True)
