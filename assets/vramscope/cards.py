"""What is known of each GPU that the process uses. A question to the driver about any other makes a context there."""

from __future__ import annotations

from typing import Any

import torch


class Cards:
    def __init__(self) -> None:
        self.known: dict[int, dict[str, Any]] = {}

    def add(self, device: int) -> None:
        """PyTorch has these at hand, so the driver is not asked."""
        if device not in self.known:
            card = torch.cuda.get_device_properties(device)
            self.known[device] = dict(device=device, card=card.name, total=card.total_memory)

    def measure(self) -> None:
        """It asks the driver, which is safe only while the program waits: it might else be capturing a graph."""
        for device, card in self.known.items():
            free, total = torch.cuda.mem_get_info(device)
            card["outside"] = max(total - free - torch.cuda.memory_reserved(device), 0)
            if "limit" not in card and hasattr(torch.cuda, "get_per_process_memory_fraction"):
                card["limit"] = round(torch.cuda.get_per_process_memory_fraction(device) * total)

    def listed(self) -> list[dict[str, Any]]:
        return [dict(self.known[device]) for device in sorted(self.known)]
