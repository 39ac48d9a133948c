"""What is known of each GPU that the process uses. A question to the driver about any other makes a context there."""

from __future__ import annotations

import functools
from typing import Any

import torch


class Cards:
    def __init__(self) -> None:
        self.known: dict[int, dict[str, Any]] = {}
        self.fractions: dict[int, float] = {}

    def watch_fractions(self) -> None:
        """A warning needs the limit long before a save, and to ask PyTorch for it may reach the driver."""
        set_fraction = torch._C._cuda_setMemoryFraction

        @functools.wraps(set_fraction)
        def set_and_remember(fraction: float, device: int) -> None:
            set_fraction(fraction, device)
            self.fractions[device] = fraction

        torch._C._cuda_setMemoryFraction = set_and_remember

    def add(self, device: int) -> None:
        """PyTorch has these at hand, so the driver is not asked."""
        if device not in self.known:
            card = torch.cuda.get_device_properties(device)
            self.known[device] = dict(device=device, card=card.name, total=card.total_memory)
            self.known[device]["capability"] = 10 * card.major + card.minor

    def measure(self) -> None:
        """It asks the driver, which is safe only while the program waits: it might else be capturing a graph."""
        for device, card in self.known.items():
            free, total = torch.cuda.mem_get_info(device)
            card["outside"] = max(total - free - torch.cuda.memory_reserved(device), 0)
            if "limit" not in card and hasattr(torch.cuda, "get_per_process_memory_fraction"):
                card["limit"] = round(torch.cuda.get_per_process_memory_fraction(device) * total)

    def listed(self) -> list[dict[str, Any]]:
        cards = [dict(self.known[device]) for device in sorted(self.known)]
        for card in cards:
            if card["device"] in self.fractions:
                card.setdefault("limit", round(self.fractions[card["device"]] * card["total"]))
        return cards
