//! `fit` and `record --iterations` as commands, with the fake PyTorch in `fake/torch`.
#![cfg(unix)]

mod common;

use std::process::Command;

use common::{Desk, desk_with_python, in_project};
use serde_json::json;

/// It trains for ever, on a card of 4 GiB. Its argument is its batch, and each sample takes 512 MiB.
const TRAINER: &str = "import os, sys, torch
torch._C.TOTAL = 4 << 30
open('pids', 'a').write(f'{os.getpid()} ')
weight = torch.empty(2 << 20)
model = torch.nn.Module(embedding=weight)
optimizer = torch.optim.Adam([weight])
def forward(): return torch.empty(int(sys.argv[1]) << 29)
while True:
    torch.free(forward())
    torch.autograd.backward()
    optimizer.step()
    print('step', flush=True)
";

fn desk_with_trainer() -> Desk {
    let desk = desk_with_python();
    desk.write("train.py", TRAINER);
    desk
}

fn survivors(desk: &Desk) -> Vec<String> {
    let pids = desk.read("pids");
    assert!(!pids.is_empty());
    let is_running = |pid: &&str| {
        let is_there = Command::new("sh").args(["-c", &format!("kill -0 {pid}")]).output().unwrap().status.success();
        is_there && !std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| stat.contains(") Z "))
    };
    pids.split_whitespace().filter(is_running).map(String::from).collect()
}

#[test]
fn record_stops_after_the_iterations_and_names_the_weights() {
    let desk = desk_with_trainer();
    let output = desk.run("record -o out.pickle --iterations 3 -- sh -c 'python3 train.py 1; touch after'").succeeded();
    assert!(output.out == "step\nstep\n" && !desk.path("after").exists(), "{}", output.out);
    let device = &desk.run("explain out.pickle --format json").json()["devices"][0];
    assert_eq!(device["iterations"], 3);
    assert_eq!(device["peak"]["live_by_role"]["weights"], 2 << 20);
    assert_eq!(device["peak"]["named_tensors"][0]["name"], "embedding");
}

#[test]
fn a_package_that_was_installed_beside_the_program_is_not_its_own_code() {
    let desk = desk_with_python();
    std::fs::create_dir(desk.path("kit-1.0.dist-info")).unwrap();
    desk.write("kit-1.0.dist-info/RECORD", "kit.py,sha256=a,1\nunused.py,sha256=b,1\nkit-1.0.dist-info/RECORD,,\n");
    desk.write("kit.py", "import torch\ndef forward(size): return torch.empty(size)");
    desk.write("mine.py", "import kit\ndef load(): return kit.forward(8 << 20)");
    desk.write("job.py", "import mine\nmine.load()");
    _ = desk.run("record -o out.pickle --live -- python3 job.py");
    for file in ["out.pickle", "out.live"] {
        let oom = &desk.run(&format!("explain {file} --format json")).json()["devices"][0]["ooms"][0];
        assert!(oom["frame"].as_str().unwrap().ends_with("mine.py:2"), "{file}: {oom}");
    }
    let live = desk.read("out.live");
    assert!(live.contains("\"packages\":[\"") && !live.contains("unused"), "{live}");
}

#[test]
#[cfg(target_os = "linux")]
fn no_rank_is_left_behind_even_in_a_session_of_its_own() {
    let desk = desk_with_trainer();
    let launcher = "import os, subprocess, time
start = lambda *command, **more: subprocess.Popen(command, start_new_session=True, env=dict(os.environ, **more))
open('pids', 'a').write(f'{start(\"sleep\", \"600\").pid} ')
for rank in '01': start('python3', 'train.py', '1', RANK=rank, WORLD_SIZE='2')
time.sleep(600)";
    desk.write("launch.py", launcher);
    desk.run("record -o out.pickle --iterations 2 -- python3 launch.py").succeeded();
    assert_eq!(survivors(&desk), [""; 0]);
}

#[test]
fn a_program_with_no_iterations_is_stopped_at_the_time_limit() {
    let desk = desk_with_python();
    let output = desk
        .run("fit --unprotected --values 1,2 --time-limit 1 --keep kept -- sh -c 'echo $$ > pids; exec sleep 60{}'");
    assert!(output.status == Some(1) && output.err.contains("--time-limit"), "{}", output.err);
    assert_eq!(survivors(&desk), [""; 0]);
}

#[test]
fn fit_shows_each_command_and_keeps_its_recordings_but_not_the_arguments() {
    let desk = desk_with_trainer().with("TOKEN", "hunter2");
    let output =
        desk.run("fit --unprotected --values 1,2 --keep kept --format json -- python3 train.py {} --password=hunter2");
    assert!(output.err.contains("python3 train.py 1 ") && output.err.contains("python3 train.py 2 "), "{}", output.err);
    // Eight samples would leave no room for the weight.
    assert_eq!(output.json()["largest"], 7);
    assert_eq!(survivors(&desk), [""; 0]);
    let kept = std::fs::read(desk.path("kept/2.pickle")).unwrap();
    assert!(!String::from_utf8_lossy(&kept).contains("hunter2"));
    let again = desk.run("fit 1=kept/1.pickle 2=kept/2.pickle --capacity 8GiB").succeeded();
    assert!(
        again.out.starts_with("By 3 iterations, and not the whole job: Value 15 fits in 8 GiB.\nValue 15 is safe"),
        "{}",
        again.out
    );
    assert!(!again.out.contains("the peak moves"), "{}", again.out);
}

#[test]
fn fit_says_why_the_fixed_part_differs_between_values() {
    let desk = Desk::new();
    for (name, copy) in [("mock-adamw-2", "small"), ("mock-adamw", "large")] {
        std::fs::copy(in_project(&format!("tests/data/jobs/{name}.pickle.gz")), desk.path(copy)).unwrap();
    }
    // At 2 the peak is in the optimizer's step, where nothing that grows is live.
    let output = desk.run("fit 2=small 4=large --capacity 2GiB").succeeded();
    assert!(output.out.contains("1.61 GiB         0 B") && output.out.contains("the peak moves"), "{}", output.out);
}

#[test]
fn a_trial_that_runs_out_of_memory_is_followed_by_smaller_ones() {
    let desk = desk_with_trainer();
    let output = desk.run("fit --unprotected --values 4,8 --keep kept --format json -- python3 train.py {}");
    let found = output.json();
    assert_eq!([&found["failed"][0]["value"], &found["recordings"][0]["value"], &found["largest"]], [8, 2, 7]);
    let again = desk
        .run("fit --unprotected --failed 4=kept/8.pickle --values 2,4 --keep again -- python3 train.py {}")
        .succeeded();
    assert!(!again.err.contains("train.py 4") && !again.out.contains("Value 4 fits"), "{}{}", again.err, again.out);
    let healthy = desk.run("fit 2=kept/2.pickle 4=kept/4.pickle --failed 8=kept/4.pickle");
    assert!(healthy.status == Some(1) && healthy.err.contains("has no OOM"), "{}", healthy.err);
}

#[test]
fn a_program_with_no_place_for_the_value_is_not_run() {
    let desk = Desk::new();
    let output = desk.run("fit --values 2,4 -- touch ran");
    assert!(output.status == Some(2) && output.err.contains("{}") && !desk.path("ran").exists(), "{}", output.err);
}

#[test]
fn a_leak_that_starts_after_five_healthy_iterations_is_found() {
    let desk = desk_with_python();
    let program = "import torch
torch._C.TOTAL = 4 << 30
def forward(size): return torch.empty(size)
for step in range(12):
    torch.free(forward(64 << 20))
    if step >= 5: forward(16 << 20)
    torch.autograd.backward()
";
    desk.write("leak.py", program);
    desk.run("record -o out.pickle -- python3 leak.py").succeeded();
    let device = &desk.run("explain out.pickle --format json").json()["devices"][0];
    let lines: Vec<_> = device["growth"].as_array().unwrap().iter().map(|growth| &growth["frame"]).collect();
    assert!(device["iterations"] == 12 && lines[0].as_str().unwrap().ends_with("leak.py:3"), "{device}");
}

#[test]
fn explain_reports_on_any_moment() {
    let file = in_project("tests/data/jobs/mock-adamw.pickle.gz");
    let at = |position: u64| Desk::new().run(&format!("explain {} --at {position} --format json", file.display()));
    let moment = &at(1196).json()["devices"][0]["at"];
    assert_eq!((&moment["requested"], &moment["iteration"]), (&json!(2_273_050_632u64), &json!(1)));
    let mut parts = moment["reserved_by_state"].as_object().unwrap().clone();
    let total = parts.remove("total").unwrap();
    assert_eq!(parts.values().map(|bytes| bytes.as_u64().unwrap()).sum::<u64>(), total);
    at(1 << 20).refused("past the end");
}
