"""Small tensors must have the values on the stand-in that they have on the CPU."""
import pickle  # noqa: F401
import random
import threading

import torch
import torch.nn.functional as F  # noqa: F401

EXPRESSIONS = """
x + 1; x & 3; x % 4; 7 - x; x // 2; x << 1; x.float() * 0.5; x.cumsum(0); x.flip(0); x.roll(2); x.clamp(1, 4)
x[x > 2]; x.nonzero(); x.masked_select(x < 3); torch.where(x > 2); torch.where(x > 2, x, -1); x.repeat_interleave(x)
x.unique(return_counts=True, return_inverse=True); x.unique_consecutive(); x.view(4, 2).unique(dim=0); x.bincount()
x.sort(stable=True); x.topk(3).values; x.argmax(); F.one_hot(x); F.pad(x, (1, 2)); torch.cat([x, x]); torch.stack([x, x], 1)
torch.isin(x, x[:2]); torch.equal(x, x + 0); torch.equal(x, x + 1); x.view(2, 4).t().contiguous(); x.view(2, 4).tril()
x.clone().index_put_((x,), x, accumulate=True); x.new_zeros(9).scatter_add_(0, x, x); x.to(torch.int8).view(torch.int64)
(x.float() / 3).round().long(); bool((x == 5).any()); x.tolist(); torch.searchsorted(x.sort().values, x); str(x.cpu())
torch.linspace(0, 1, 5, device=x.device) > 0.5; torch.add(x, x, out=x.new_empty(0)); x.new_empty(20)[3:11].copy_(x)
pickle.loads(pickle.dumps(x)); [y := x.clone(), torch.from_dlpack(y[2:]).add_(1), y]; x.cummax(0).values
torch.ones(64, 512).to(x.device).sum(1).max().long(); 2 ** x; 4.0 ** x.float(); x ** 2; torch.float_power(2, x)
"""
STEPS = [
    lambda a, b: a.add_(b),
    lambda a, b: a[1:].copy_(b[:-1].clone()),
    lambda a, b: a[::2].zero_(),
    lambda a, b: a.masked_fill_(b > 2, 1),
    lambda a, b: a.copy_(b.cumsum(0) % 7),
    lambda a, b: a.view(2, 4)[:, 1].fill_(3),
    lambda a, b: torch.maximum(a, b, out=a),
]


def plain(value):
    if isinstance(value, torch.Tensor):
        return value.tolist()
    return [plain(each) for each in value] if isinstance(value, (list, tuple)) else value


def results(device):
    x = torch.tensor([3, 0, 5, 5, 1, 2, 3, 0], device=device)
    found = {text: plain(eval(text.strip(), globals(), dict(x=x))) for line in EXPRESSIONS.split("\n") if line for text in line.split(";")}
    chooser, tensors = random.Random(1), [x.clone() for _ in range(3)]
    for number in range(200):
        chooser.choice(STEPS)(*chooser.sample(tensors, 2))
        found[number] = plain(tensors)
    return found


def compare():
    on_device = results("cuda")
    for key, expected in results("cpu").items():
        assert on_device[key] == expected, (key, on_device[key], expected)
    print("compared")


compare()
with torch.inference_mode():
    compare()
thread = threading.Thread(target=compare)
thread.start()
thread.join()

before = torch.get_rng_state()
torch.randint(9, (5,), device="cuda")
assert torch.equal(before, torch.get_rng_state())
