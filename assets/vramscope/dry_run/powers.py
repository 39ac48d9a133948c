"""A number to the power of a tensor, as in every rotary embedding.

PyTorch's kernel wraps the number in a tensor on the GPU, and passes that to another operator. Python cannot be given
such a tensor, so this makes an ordinary one in its place.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from .operators import Call, Handler
from .values import Values


def handlers(values: Values) -> dict[str, Handler]:
    return dict(pow=partial(power, values))


def power(values: Values, call: Call) -> Any:
    base, exponent = call.args[:2]
    if isinstance(base, torch.Tensor):
        return values.compute(call)
    dtype = torch.result_type(base, exponent)
    out = call.kwargs["out"] if "out" in call.kwargs else torch.empty_like(exponent, dtype=dtype)
    return torch.pow(torch.scalar_tensor(base, dtype=dtype, device=exponent.device), exponent, out=out)
