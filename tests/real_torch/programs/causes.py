"""Small jobs that each run out of memory for one reason, and some that are healthy: `causes.py NAME [fixed] [BATCH]`."""
import collections
import copy
import gc
import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

NAME, FIXED = sys.argv[1], "fixed" in sys.argv
# The batch of those that have one.
VALUE = next((int(word) for word in sys.argv if word.isdigit()), 16)


def mlp(width=1024, layers=4):
    return nn.Sequential(*(part for _ in range(layers) for part in (nn.Linear(width, width), nn.GELU()))).cuda()


def batch(rows=512, width=1024):
    return torch.randn(rows, width, device="cuda")


def train(net, optimizer, steps, rows=512, width=1024):
    for _ in range(steps):
        net(batch(rows, width)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


def adam(net):
    return torch.optim.Adam(net.parameters(), fused=True)


def reference_cycle():
    class Experiment:
        def __init__(self):
            self.net = mlp(2048)
            self.optimizer = adam(self.net)
            self.at_end = lambda: self.net.eval()

    gc.disable()
    for _ in range(3):
        experiment = Experiment()
        train(experiment.net, experiment.optimizer, 2, width=2048)
        del experiment
        if FIXED:
            gc.collect()


def kept_traceback():
    net, errors = mlp(), []
    optimizer = adam(net)
    for rows in 20_000, 4096:
        try:
            train(net, optimizer, 2, rows)
        except torch.cuda.OutOfMemoryError as error:
            if errors:
                raise
            errors.append(str(error) if FIXED else error)


@torch.no_grad()
def small_view():
    net, firsts = mlp().eval(), []
    for _ in range(24):
        first = net(batch(8192))[0]
        firsts.append(first.clone() if FIXED else first)


def kept_graph():
    net = mlp()
    train(net, adam(net), 4, rows=32 * VALUE)
    net.eval()
    with torch.set_grad_enabled(not FIXED):
        losses = []
        for _ in range(24):
            losses.append(net(batch(1024)).square().mean())


def unfrozen_model():
    net = nn.ModuleDict(dict(backbone=mlp(layers=16), head=nn.Linear(1024, 8).cuda()))
    net.backbone.requires_grad_(not FIXED)
    optimizer = adam(net.head)
    for _ in range(3):
        net.head(net.backbone(batch(4096))).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def state_copy():
    net = mlp(2048, layers=6)
    saved = {"weights": {name: weight.clone() for name, weight in net.state_dict().items()}, "a prompt": batch()}
    net.load_state_dict(saved["weights"])
    if FIXED:
        del saved
    train(net, adam(net), 3, width=2048)


def gathered_outputs():
    net = mlp()
    train(net, adam(net), 2)
    net.eval()
    predictions = []
    with torch.no_grad():
        for _ in range(20):
            prediction = net(batch(4096))
            predictions.append(prediction[:, :1].clone() if FIXED else prediction)
        torch.cat(predictions)


def stale_variable():
    net = mlp()
    with torch.no_grad():
        features = [net(batch(8192)) for _ in range(8)]
    if FIXED:
        del features
    train(net, adam(net), 3, rows=6144)


def earlier_models():
    trials = []
    for _ in range(3):
        net = mlp(2048)
        optimizer = adam(net)
        train(net, optimizer, 2, width=2048)
        trials.append((net, optimizer))


def long_batch():
    net = mlp()
    optimizer = adam(net)
    for length in 90, 120, 100, 110, 80, 120 if FIXED else 1024, 100:
        train(net, optimizer, 1, rows=VALUE * length)


def logits():
    body, head = mlp(256, layers=2), nn.Linear(256, 50_000).cuda()
    optimizer = torch.optim.SGD([*body.parameters(), *head.parameters()], lr=0.1)

    def loss(hidden):
        return F.cross_entropy(head(hidden), torch.zeros(len(hidden), dtype=torch.long, device="cuda"))

    for _ in range(3):
        hidden = body(batch(1024, 256))
        (sum(checkpoint(loss, part, use_reentrant=False) for part in hidden.chunk(8)) if FIXED else loss(hidden)).backward()
        optimizer.step()
        optimizer.zero_grad()


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.project, self.cache = nn.Linear(256, 768), None

    def forward(self, x, keeps=False):
        q, k, v = self.project(x).unflatten(-1, (3, 4, 64)).permute(2, 0, 3, 1, 4)
        if keeps:
            self.cache = k, v = [torch.cat(pair, 2) for pair in zip(self.cache, (k, v))] if self.cache else (k.clone(), v.clone())
        mixed = F.scaled_dot_product_attention(q, k, v) if FIXED or keeps else (q @ k.mT).softmax(-1) @ v
        return mixed.transpose(1, 2).flatten(2)


def attention_scores():
    net = nn.Sequential(Attention(), Attention()).cuda()
    optimizer = adam(net)
    for _ in range(3):
        net(torch.randn(2, 2000, 256, device="cuda")).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


@torch.no_grad()
def kv_cache():
    class Decoder(nn.ModuleList):
        def forward(self, x):
            for layer in self:
                x = layer(x, keeps=True)
            return x

    net = Decoder(Attention() for _ in range(4)).cuda().eval()
    for _ in range(16):
        net(torch.randn(64 if FIXED else 256, 16, 256, device="cuda"))


def optimizer_temporaries():
    net = mlp(2048, layers=6)
    train(net, torch.optim.Adam(net.parameters(), foreach=not FIXED), 3, rows=64, width=2048)


def as_rank_0_of(ranks):
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", rank=0, world_size=ranks, store=FakeStore())


def gradient_buckets():
    def without_summing(_, bucket):
        result = torch.futures.Future()
        result.set_result(bucket.buffer())
        return result

    as_rank_0_of(2)
    net = nn.parallel.DistributedDataParallel(mlp(2048, layers=6), gradient_as_bucket_view=FIXED, init_sync=False)
    net.register_comm_hook(None, without_summing)
    train(net, adam(net), 1, rows=64, width=2048)


def unsharded_weights():
    from torch.distributed.fsdp import fully_shard

    as_rank_0_of(16)
    with torch.device("meta"):
        net = nn.Sequential(*(nn.Linear(2048, 2048) for _ in range(16)))
    for module in [*net, net] if FIXED else [net]:
        fully_shard(module, mesh=torch.distributed.init_device_mesh("cuda", (16,)))
    net.to_empty(device="cuda")
    train(net, adam(net), 2, rows=64, width=2048)


def activations():
    layers = [mlp(layers=1) for _ in range(8)]
    optimizer = adam(nn.ModuleList(layers))
    for _ in range(3):
        x = batch(1024 if FIXED else 8192)
        for layer in layers:
            x = layer(x)
        x.sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def optimizer_state():
    net = mlp(2048, layers=10)
    train(net, torch.optim.SGD(net.parameters(), lr=0.1) if FIXED else adam(net), 3, rows=64, width=2048)


@torch.no_grad()
def weights():
    kind = torch.bfloat16 if FIXED else torch.float32
    net = nn.Sequential(*(nn.Linear(4096, 4096, device="cuda", dtype=kind) for _ in range(10)))
    net(batch(8, 4096).to(kind))


def healthy():
    """A data set on the GPU, two kinds of moving average, a frozen teacher, and losses that are kept."""
    data = [batch(1024) for _ in range(16)]
    net = mlp()
    target, optimizer, losses = copy.deepcopy(net).requires_grad_(False), adam(net), []
    slow = [weight.detach().clone() for weight in net.parameters()]
    for _ in range(2):
        for x in data[:4]:
            loss = (net(x) - target(x)).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss)
            for average, weight in zip(slow, net.parameters()):
                average.lerp_(weight.detach(), 0.01)
        with torch.no_grad():
            losses += [net(x).mean() for x in data[4:]]


def healthy_recurrent():
    """A cell that is called once for each time step, for one backward pass."""
    cell = nn.GRUCell(1024, 1024).cuda()
    optimizer = adam(cell)
    for _ in range(3):
        state, outputs = None, []
        for _ in range(12):
            state = cell(batch(), state)
            outputs.append(state)
        torch.stack(outputs).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def healthy_replay():
    """A bounded buffer of what the model gave with gradients off, and a part of the model that is updated by hand."""
    body, head, replay = mlp(), nn.Linear(1024, 8).cuda(), collections.deque(maxlen=6)
    optimizer = adam(head)
    for _ in range(12):
        with torch.no_grad():
            replay.append(body(batch(4096)))
        head(body(replay[0] * 2)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        with torch.no_grad():
            for weight in body.parameters():
                weight -= weight.grad
                weight.grad = None


def benchmarked():
    """As `cudnn.benchmark` does, a layer's first call takes the largest workspace that it can, and then empties the cache."""

    class Tuned(nn.Linear):
        is_tuned = False

        def forward(self, x):
            size = len(x) << 18
            while not self.is_tuned:
                try:
                    torch.empty(size, dtype=torch.uint8, device="cuda")
                    torch.cuda.empty_cache()
                    self.is_tuned = True
                except torch.cuda.OutOfMemoryError:
                    size //= 2
            return super().forward(x)

    net = nn.Sequential(Tuned(1024, 1024), nn.GELU(), Tuned(1024, 1024)).cuda()
    train(net, adam(net), 4, rows=256 * VALUE)


globals()[NAME]()
