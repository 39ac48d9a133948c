//! The search for holders, on each release of PyTorch. `src/analysis/causes/tests.rs` has the rest, from saved runs.

use serde_json::Value;

use crate::recording::{desk_with_card, explained};
use crate::{MIB, desk, dry_run, python};

fn first_cause(moment: &Value) -> [&str; 2] {
    ["kind", "holder"].map(|key| moment["causes"][0][key].as_str().unwrap_or_default())
}

with_pytorch! {
    fn record_names_the_holder_and_ends_with_the_dry_run_for_that_card() {
        for [name, holder] in [["reference_cycle", "<garbage Experiment>"], ["kept_traceback", "errors"], ["small_view", "firsts"]] {
            let card = desk_with_card(480);
            let output = card.run(&format!("record -o oom.pickle -- {} causes.py {name}", python())).exited(1);
            let command = format!("vramscope dry-run --card a100-40gb --capacity 480MiB -- {} causes.py {name}\n", python());
            assert!(output.err.ends_with(&command) && !output.err.contains("the hook failed"), "{}", output.err);
            let report = explained(&card, "oom.pickle");
            assert_eq!(first_cause(report["devices"][0]["ooms"].as_array().unwrap().last().unwrap()), [name, holder]);
        }
    }

    fn graphs_are_not_taken_for_outputs_where_pytorch_hides_what_they_save() {
        let card = desk_with_card(400);
        card.write("job.py", "import torch; from torch import nn
model, losses = nn.Sequential(*[nn.Sequential(nn.Linear(512, 512), nn.GELU()) for _ in range(8)]).cuda(), []
while True: losses.append(model(torch.randn(2048, 512, device='cuda')).sum())");
        card.run(&format!("record -o oom.pickle -- {} job.py", python())).exited(1);
        assert_eq!(first_cause(&explained(&card, "oom.pickle")["devices"][0]["ooms"][0])[0], "kept_graph");
    }

    fn a_result_on_the_cpu_is_the_holder_of_its_graph() {
        let card = desk_with_card(400);
        card.write("job.py", "import torch; from torch import nn
model, vectors = nn.Sequential(*[nn.Sequential(nn.Linear(512, 512), nn.GELU()) for _ in range(8)]).cuda(), []
print(hasattr(torch._C._autograd.SavedTensor, 'data'))
while True: vectors.append(model(torch.randn(2048, 512, device='cuda')).mean(0).cpu())");
        let shows_saved = card.run(&format!("record -o oom.pickle -- {} job.py", python())).exited(1).out == "True\n";
        let report = explained(&card, "oom.pickle");
        let [kind, holder] = first_cause(&report["devices"][0]["ooms"][0]);
        assert_eq!((kind, holder.starts_with("vectors")), ("kept_graph", shows_saved), "{holder}");
    }

    fn detached_results_are_no_graph_and_a_checkpointed_loss_is_no_checkpointed_model() {
        let job = "import torch; from torch import nn; from torch.utils.checkpoint import checkpoint
layers = nn.ModuleList(nn.Sequential(nn.Linear(512, 512), nn.GELU()) for _ in range(16)).cuda()
optimizer, history = torch.optim.SGD(layers.parameters(), 0.1), []
def forward(x):
    return [x := layer(x) for layer in layers]
for _ in range(8):
    states = forward(torch.randn(1024, 512, device='cuda'))
    checkpoint(lambda x: x.exp().sum(), states[-1], use_reentrant=False).backward()
    optimizer.step(); optimizer.zero_grad()
    history.append([state.detach() for state in states[:6]])";
        let card = desk_with_card(2000);
        card.write("job.py", job);
        card.run(&format!("record -o run.pickle -- {} job.py", python())).succeeded();
        let peak = &explained(&card, "run.pickle")["devices"][0]["peak"];
        assert_eq!(first_cause(peak), ["gathered_outputs", "history"]);
        assert!(peak["causes"][1]["fix"].as_str().unwrap().contains("around each layer"), "{peak}");
    }

    fn the_chunks_of_a_checkpointed_loss_are_of_one_training_pass() {
        let job = "import sys, torch; from torch import nn; from torch.utils.checkpoint import checkpoint
model = nn.ModuleList([nn.Sequential(*[nn.Linear(64, 64) for _ in range(4)]), nn.Linear(64, 4000)]).cuda()
optimizer, fails_at = torch.optim.AdamW(model.parameters()), int(sys.argv[1])
def loss(part, is_too_large): return model[1](part.repeat(1000 if is_too_large else 1, 1)).logsumexp(1).sum()
for step in range(3):
    parts = model[0](torch.randn(65_536, 64, device='cuda')).chunk(4)
    sum(checkpoint(loss, part, 4 * step + index == fails_at, use_reentrant=False) for index, part in enumerate(parts)).backward()
    optimizer.step(); optimizer.zero_grad()";
        for (fails_at, step) in [(3, 0), (11, 2)] {
            let card = desk_with_card(2000);
            card.write("job.py", job);
            card.run(&format!("record -o oom.pickle -- {} job.py {fails_at}", python())).exited(1);
            let oom = &explained(&card, "oom.pickle")["devices"][0]["ooms"][0];
            assert!(oom["activity"] == "training" && oom["step"] == step, "{oom}");
        }
        let card = desk_with_card(2000);
        card.write("job.py", job);
        card.run(&format!("record -o run.pickle -- {} job.py 99", python())).succeeded();
        assert_eq!(explained(&card, "run.pickle")["devices"][0]["iterations"], 3);
    }

    fn gathered_outputs_are_blamed_on_the_line_that_makes_them() {
        let card = desk_with_card(400);
        card.write("job.py", "import torch
model, results = torch.nn.Linear(512, 512).cuda().requires_grad_(False), []
for _ in range(12): results.append(model(torch.ones(10_240, 512, device='cuda')))
torch.cat(results)");
        let output = card.run(&format!("record -o oom.pickle -- {} job.py", python())).exited(1);
        let verdict = output.err.split_once("`results` holds 240 MiB (and a request for 240 MiB), from ");
        assert!(verdict.is_some_and(|(_, rest)| rest.contains("job.py:3. 12 passes each left")), "{}", output.err);
    }

    fn a_dry_run_names_a_local_variable_that_is_gone_by_the_end() {
        for [name, holder] in [["small_view", "firsts"], ["state_copy", "saved['weights']"]] {
            let report = dry_run(&desk(), "--capacity 400MiB", &format!("causes.py {name}")).json();
            assert_eq!(first_cause(&report["devices"][0]["peak"]), [name, holder]);
        }
    }

    fn the_search_keeps_nothing_frees_nothing_and_runs_none_of_the_programs_code() {
        let card = desk_with_card(400);
        card.write("job.py", "import gc, weakref, torch
def tensor(mib): return torch.empty(mib << 20, dtype=torch.uint8, device='cuda')
def fail():
    try: tensor(1000)
    except torch.cuda.OutOfMemoryError: pass
class Touchy:
    def __getattribute__(self, name): print('asked for', name)
    __dict__ = property(lambda self: print('asked for its dict'))
class Subclass(torch.Tensor):
    shape = grad = property(lambda self: print('asked a subclass'))
class Stateless(torch.optim.Optimizer):
    def __init__(self): self.param_groups = []
def with_its_locals():
    seen = eval('vars')(); later = 1; fail(); print(list(seen))
def with_a_stale_view():
    base = torch.ones(4, device='cuda', requires_grad=True) * 2; view = base[:2]; base.mul_(2); before = base.grad_fn._sequence_nr()
    other = torch.ones(1 << 15, device='cuda').as_subclass(Subclass), Stateless(); torch.optim.Optimizer.__init__(self=Stateless(), params=[torch.ones(1)], defaults={})
    with_its_locals(); print(view.grad_fn._sequence_nr() > before)
def main():
    gc.disable()
    local, cycle, touchy, secret = tensor(10), [tensor(40)], Touchy(), {'my password is': [tensor(5)]}
    cycle.append(cycle); object.__setattr__(touchy, 'kept', tensor(20)); watch = weakref.ref(cycle[0])
    del cycle
    with_a_stale_view()
    tuple(fail() if index == 15 else index for index in range(100))
    del local, touchy, secret
    print(torch.cuda.memory_allocated() >> 20, watch() is not None, gc.isenabled())
main()");
        let output = card.run(&format!("record -o oom.pickle -- {} job.py", python())).succeeded();
        assert!(output.out == "[]\nTrue\n40 True False\n" && !output.err.contains("hook failed"), "{}{}", output.out, output.err);
        let report = explained(&card, "oom.pickle");
        let held = report["devices"][0]["ooms"][1]["held_by"].as_array().unwrap().iter();
        let held: Vec<_> = held.map(|row| (row["path"].as_str().unwrap(), row["bytes"].as_u64().unwrap() / MIB)).collect();
        assert_eq!(held[..4], [("<garbage list>", 40), ("touchy", 20), ("local", 10), ("secret", 5)]);
        assert!(!String::from_utf8_lossy(&std::fs::read(card.path("oom.pickle")).unwrap()).contains("password"));
    }

    fn counting_steps_changes_no_compiled_graph() {
        let card = desk_with_card(400);
        card.write("job.py", "import torch
net, graphs = torch.nn.Linear(64, 64).cuda(), []
optimizer = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9)
@torch.compile(backend=lambda graph, _: graphs.append(len(graph.graph.nodes)) or graph.forward)
def step(x):
    net(x).relu().sum().backward(); optimizer.step(); optimizer.zero_grad()
for _ in range(3): step(torch.ones(8, 64, device='cuda'))
print(graphs)");
        let mut alone = std::process::Command::new(python());
        let alone = alone.arg("job.py").current_dir(&card.folder).envs(card.environment.clone()).output().unwrap();
        let recorded = card.run(&format!("record -o run.pickle -- {} job.py", python())).succeeded();
        assert!(recorded.out.len() > 3 && recorded.out.as_bytes() == alone.stdout, "{} {alone:?}", recorded.out);
    }

    fn fit_goes_down_by_itself_when_a_trial_fails() {
        let card = desk_with_card(400);
        let output = card.run(&format!("fit --values 32,64 --keep kept -a torch --format json -- {} train.py {{}} 4 0", python()));
        let found = output.json();
        assert_eq!([&found["failed"][0]["value"], &found["recordings"][1]["value"]], [32, 8]);
        assert!(found["safe"].as_u64().unwrap() <= found["largest"].as_u64().unwrap().min(31));
    }
}
