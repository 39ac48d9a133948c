//! `record`, `--live` and `fit` as on a GPU: the stand-in is preloaded by hand, and refuses memory as a card does.

use serde_json::Value;

use crate::common::{Desk, in_project};
use crate::{MIB, desk, dry_run, peak, python};

/// An A100 with this much memory.
pub fn desk_with_card(mib: u64) -> Desk {
    let mut desk = desk();
    for name in ["libcuda.so.1", "libnvidia-ml.so.1"] {
        std::os::unix::fs::symlink(concat!(env!("OUT_DIR"), "/libcuda.so.1"), desk.path(name)).unwrap();
    }
    let (folder, size) = (desk.folder.path().display().to_string(), (mib * MIB).to_string());
    let card = [("NAME", "Stand-in"), ("CAPABILITY", "80"), ("SMS", "108"), ("COUNT", "1")];
    for (key, value) in card.into_iter().chain(["TOTAL", "CAPACITY", "LIMIT"].map(|key| (key, &*size))) {
        desk = desk.with(&format!("VRAMSCOPE_CARD_{key}"), value);
    }
    desk.with("LD_PRELOAD", &format!("{folder}/libcuda.so.1"))
        .with("LD_LIBRARY_PATH", &folder)
        .with("CUDA_VISIBLE_DEVICES", "0")
}

pub fn explained(desk: &Desk, file: &str) -> Value {
    desk.run(&format!("explain {file} --format json")).json()
}

/// Whether `train.py` gets to its end, on its own.
fn finishes(mib: u64, arguments: &str) -> bool {
    let desk = desk_with_card(mib);
    let mut command = std::process::Command::new(python());
    command.arg("train.py").args(arguments.split(' ')).current_dir(&desk.folder).envs(desk.environment.clone());
    let output = command.output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() || errors.contains("OutOfMemoryError"), "{errors}");
    output.status.success()
}

with_pytorch! {
    fn record_saves_the_oom_that_a_dry_run_foretells() {
        let card = desk_with_card(400);
        card.run(&format!("record -o oom.pickle -- {} train.py 32 3 0", python())).exited(1);
        let recorded = &explained(&card, "oom.pickle")["devices"][0];
        assert_eq!(recorded["model"]["matched"], recorded["model"]["allocations"]);
        let report = dry_run(&desk(), "--capacity 400MiB", "train.py 32 3 0").json();
        for key in ["request", "allocated", "reserved", "phase", "iteration"] {
            assert_eq!(report["devices"][0]["ooms"][0][key], recorded["ooms"][0][key], "{key}");
        }
    }

    fn an_error_in_a_backward_function_stays_itself_when_it_is_recorded() {
        let card = desk_with_card(400);
        let program = "import torch
class Greedy(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x * 2)
    backward = staticmethod(lambda _, grad: grad * 2 + grad.new_empty(1 << 30))
try: Greedy.apply(torch.ones(1, device='cuda', requires_grad=True)).backward()
except torch.cuda.OutOfMemoryError: print('caught')
Greedy.backward = staticmethod(lambda _, grad: grad * 2 + int('x'))
try: Greedy.apply(torch.ones(1, device='cuda', requires_grad=True)).backward()
except ValueError: print('caught')";
        card.write("job.py", program);
        assert_eq!(card.run(&format!("record -o oom.pickle -- {} job.py", python())).succeeded().out, "caught\ncaught\n");
    }

    fn an_error_in_a_hook_stays_itself_when_it_is_recorded() {
        let card = desk_with_card(400);
        let program = "import torch, traceback
def fail(grad): return grad * 2 + int('x')
def on_leaf(w): w.register_hook(fail); return w * 2
def on_result(w): y = w * 2; y.register_hook(fail); return y
def on_node(w): y = w * 2; y.grad_fn.register_prehook(lambda grads: fail(grads[0])); return y
def on_saved(w):
    with torch.autograd.graph.saved_tensors_hooks(torch.detach, fail): return w * w
for hooked in on_leaf, on_result, on_node, on_saved:
    for run in lambda y, w: y.backward(), torch.autograd.grad:
        w = torch.ones(4, device='cuda', requires_grad=True)
        try: run(hooked(w).sum(), w)
        except ValueError: print('vramscope' in traceback.format_exc())";
        card.write("job.py", program);
        let recorded = card.run(&format!("record -o oom.pickle -- {} job.py", python())).succeeded();
        assert_eq!(recorded.out, "False\n".repeat(8));
    }

    fn a_job_finishes_in_what_it_needs_and_not_in_less() {
        let needs = dry_run(&desk(), "", "train.py 16 3 0").json()["needs"].as_u64().unwrap() / MIB;
        assert!(finishes(needs, "16 3 0") && !finishes(needs - 2, "16 3 0"), "{needs} MiB");
    }

    fn computing_values_changes_no_request() {
        let card = desk_with_card(4096);
        card.run(&format!("record -o run.pickle -- {} train.py 8 4 2", python())).succeeded();
        let dry = desk();
        dry_run(&dry, "-o run.pickle", "train.py 8 4 2").succeeded();
        let [plain, computed] = [card, dry].map(|desk| {
            let steps = desk.run("run run.pickle --device sim --format json").json();
            let placed = |step: &Value| ["op", "offset", "block_size", "reserved"].map(|key| step[key].clone());
            steps.as_array().unwrap().iter().map(placed).collect::<Vec<_>>()
        });
        assert!(plain.len() > 2000 && plain == computed, "{} events against {}", plain.len(), computed.len());
    }

    fn a_live_file_tells_what_the_snapshot_does() {
        let card = desk_with_card(4096);
        card.run(&format!("record --live -o run.pickle -- {} train.py 8 4 0", python())).succeeded();
        let [snapshot, live] = ["run.pickle", "run.live"].map(|file| explained(&card, file));
        assert_eq!(live["devices"][0]["live_file"]["ended"], true);
        assert_eq!((peak(&live, "requested"), &live["devices"][0]["iterations"]), (peak(&snapshot, "requested"), &4.into()));
    }

    fn a_job_runs_alike_when_it_is_recorded() {
        let card = desk_with_card(4096);
        let mut command = std::process::Command::new("python3");
        command.arg(in_project("scripts/same_job.py")).arg(crate::common::BINARY).arg(python());
        let output = command.current_dir(&card.folder).envs(card.environment.clone()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
    }

    fn fit_names_a_batch_that_finishes_and_keeps_the_checkpoint() {
        let card = desk_with_card(1024);
        card.write("best.pt", "weights");
        let command = format!("fit --values 16,32 --iterations 9 --keep kept -a torch --format json -- {} train.py {{}} 4 0", python());
        let output = card.run(&command);
        assert!(output.err.contains("thrown away: best.pt") && card.read("best.pt") == "weights", "{}", output.err);
        let largest = output.json()["largest"].as_u64().unwrap();
        assert!(finishes(1024, &format!("{largest} 4 0")) && !finishes(1024, &format!("{} 4 0", largest + 1)), "{largest}");
    }

    fn fit_on_dry_runs_sees_an_evaluation_that_the_short_runs_miss() {
        let flags = "--card a100-40gb --capacity 1GiB --values 2,4 --keep kept -a torch --format json";
        let desk = desk();
        let found = desk.run(&format!("fit {flags} -- {} train.py {{}} 5 4", python())).json();
        assert!(desk.run("fit 2=kept/2.pickle 4=kept/4.pickle -a torch").succeeded().out.contains("from a dry run"));
        let runs = found["confirmations"].as_array().unwrap();
        assert_eq!(runs[0]["fits"], false);
        let largest = found["largest"].as_u64().unwrap();
        assert!(finishes(1024, &format!("{largest} 5 4")) && !finishes(1024, &format!("{} 5 4", largest + 2)), "{found}");
    }
}
