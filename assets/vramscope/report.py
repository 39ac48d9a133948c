"""The JSON of `vramscope explain`, with its keys as attributes. The usual ones have types. Sizes are bytes."""

from __future__ import annotations

import html
import json
from typing import Any

from .binary import Error

# The page has a style of its own, which must not reach the notebook's. Nothing in it is a script.
FRAME = (
    '<iframe title="vramscope" sandbox="allow-same-origin" style="width: 100%; height: 40em; border: 0" '
    "onload=\"const height = this.contentDocument.documentElement.offsetHeight; "
    "if (height) this.style.height = 1.02 * height + 'px'\" "
    'srcdoc="{}"></iframe>'
)


class Fields:
    """An object of the JSON."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self._fields = fields

    def __getattr__(self, key: str) -> Any:
        # `copy` and `pickle` ask before there are any.
        fields = vars(self).get("_fields", {})
        declared = getattr(type(self), "__annotations__", {})
        if key not in fields and key not in declared:
            raise AttributeError(f"{type(self).__name__} has no {key!r}; it has {', '.join(fields)}")
        value = fields.get(key)
        if value is None and declared.get(key, "").startswith("list["):
            return []
        return wrapped(value, KINDS.get(key, Fields))

    def __dir__(self) -> list[str]:
        return list(self._fields)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fields) and self._fields == other._fields

    def __repr__(self) -> str:
        plain = [f"{key}={value!r}" for key, value in self._fields.items() if not isinstance(value, (list, dict))]
        rest = ["…"] if len(plain) < len(self._fields) else []
        return f"{type(self).__name__}({', '.join(plain + rest)})"


class Cause(Fields):
    kind: str
    fix: str
    evidence: str
    bytes: int | None
    saves: int | None
    frame: str | None
    holder: str | None


class Holder(Fields):
    path: str
    function: str | None
    bytes: int


class Advice(Fields):
    basis: str
    text: str


class Oom(Fields):
    verdict: str
    diagnosis: str
    request: int | None
    frame: str | None
    causes: list[Cause]
    held_by: list[Holder]
    advice: list[Advice]


class Peak(Fields):
    requested: int
    reserved: int
    causes: list[Cause]
    held_by: list[Holder]


class Device(Fields):
    ooms: list[Oom]
    peak: Peak | None


KINDS = dict(causes=Cause, held_by=Holder, advice=Advice, ooms=Oom, peak=Peak)


def wrapped(value: Any, kind: type[Fields]) -> Any:
    if isinstance(value, list):
        return [wrapped(each, kind) for each in value]
    return kind(value) if isinstance(value, dict) else value


class Report:
    """What `vramscope.explain` gives. `print` shows its text, and a notebook its page."""

    def __init__(self, file: str, output: str, why_cut_short: str | None = None) -> None:
        forms = json.loads(output)
        self.file = file
        self.json: dict[str, Any] = forms["json"]
        self.devices = [Device(each) for each in self.json["devices"]]
        self.ooms = [oom for device in self.devices for oom in device.ooms]
        self._text: str = forms["text"]
        self._page: str = forms["page"]
        self._why_cut_short = why_cut_short

    @property
    def peak(self) -> Peak:
        """That of the fullest GPU. A budget must not pass on a part of a run, so an unknown peak is an `Error`."""
        if self._why_cut_short:
            raise Error(f"the peak of {self.file} is unknown: {self._why_cut_short}")
        peaks = []
        for device in self.devices:
            counted = device.job.counted_peak if device.peak and device.job else None
            # With no events, all that a file shows is what was live at its end.
            if device.peak is None or not (device.events or counted):
                continue
            if counted and counted > device.peak.requested:
                raise Error(
                    f"the peak is unknown. The events of {self.file} reach {device.peak.requested:,} bytes, but "
                    f"earlier ones are missing, and PyTorch has counted {counted:,}. "
                    "Start to record sooner, or raise `max_events`."
                )
            peaks.append(device.peak)
        if not peaks:
            raise Error(f"{self.file} has no peak, since it has no event of a GPU")
        return max(peaks, key=lambda peak: peak.requested)

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        return FRAME.format(html.escape(self._page))
