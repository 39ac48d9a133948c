//! `record`, around shell scripts and around the fake PyTorch in `fake/torch`.
#![cfg(unix)]

mod common;

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use common::{Desk, desk_with_python, record};

fn ooms(desk: &Desk, file: &str) -> usize {
    desk.run(&format!("explain {file} --format json")).json()["devices"][0]["ooms"].as_array().unwrap().len()
}

#[test]
fn arguments_output_and_status_pass_through() {
    let output = Desk::new().run("record -o out.pickle -- sh -c 'echo $1; exit 7' sh --help");
    assert_eq!((output.status, &*output.out), (Some(7), "--help\n"));
    assert!(output.err.contains("nothing was recorded: the hook never loaded"));
}

#[test]
fn a_signal_reaches_the_program() {
    let desk = Desk::new();
    let script = "trap \"exit 9\" TERM; echo ready; while true; do sleep 0.05; done";
    let mut child = desk
        .command(&format!("record -o out.pickle -- sh -c '{script}'"))
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    BufReader::new(child.stdout.take().unwrap()).lines().next();
    Command::new("sh").args(["-c", &format!("kill -TERM {}", child.id())]).status().unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(9));
}

#[test]
fn an_output_that_cannot_be_written_is_refused_before_the_job_starts() {
    assert_eq!(Desk::new().run("record -o no/such/out.pickle -- echo started").refused("cannot write no/such").out, "");
}

#[test]
fn an_oom_is_saved_with_its_line_and_explained() {
    let desk = desk_with_python();
    desk.write("sitecustomize.py", "print('the one that was there')");
    let output = record(&desk, "", "torch.empty(1)\ntorch.empty(4 << 20)");
    assert_eq!((output.status, &*output.out), (Some(1), "the one that was there\n"));
    assert!(
        output.err.contains("Out of memory: too much is live") && output.err.contains("How much less is unknown"),
        "{}",
        output.err
    );
    let device = &desk.run("explain out.pickle --format json").json()["devices"][0];
    assert_eq!((&device["job"]["card"], &device["job"]["torch"]), (&"Fake GPU".into(), &"2.11.0".into()));
    assert!(device["ooms"][0]["frame"].is_string());
}

#[test]
fn no_later_dump_replaces_the_only_evidence_of_an_oom() {
    let desk = desk_with_python();
    record(&desk, "--max-events 2", "try: torch.empty(8 << 20)\nexcept MemoryError: torch.empty(1)").succeeded();
    assert_eq!((ooms(&desk, "out.pickle"), ooms(&desk, "out.exit.pickle")), (1, 0));
    record(&desk, "", "torch.empty(1)").succeeded();
    assert_eq!((ooms(&desk, "out.previous.pickle"), ooms(&desk, "out.pickle")), (1, 0));
}

#[test]
fn each_rank_gets_a_file() {
    let desk = desk_with_python();
    desk.write("job.py", "import torch; torch.empty(1)");
    desk.run("record -o out.pickle -- sh -c 'for rank in 0 1; do WORLD_SIZE=2 RANK=$rank python3 job.py; done'")
        .succeeded();
    assert_eq!(desk.run("explain out.rank1.pickle --format json").json()["devices"][0]["job"]["rank"], 1);
    assert!(desk.path("out.rank0.pickle").exists() && !desk.path("out.pickle").exists());
}

fn failed_request(desk: &Desk, file: &str) -> u64 {
    desk.run(&format!("explain {file} --format json")).json()["devices"][0]["ooms"][0]["request"].as_u64().unwrap()
        >> 20
}

#[test]
fn no_rerun_loses_an_earlier_oom() {
    let desk = desk_with_python();
    record(&desk, "", "torch.empty(5 << 20)").refused("MemoryError");
    std::fs::hard_link(desk.path("out.pickle"), desk.path("backup")).unwrap();
    for mib in [6, 7] {
        record(&desk, "", &format!("try: torch.empty({mib} << 20)\nexcept MemoryError: torch.empty(1)")).succeeded();
    }
    let files = ["backup", "out.previous.1.pickle", "out.previous.pickle", "out.pickle"];
    assert_eq!(files.map(|file| failed_request(&desk, file)), [5, 5, 6, 7]);
}

#[test]
fn a_run_leaves_the_snapshot_of_one_beside_it_alone() {
    let desk = desk_with_python();
    desk.write("other.py", "import time, torch; time.sleep(0.1); torch.empty(5 << 20)");
    let other = format!("'{} record -o out.pickle -- python3 other.py'", common::BINARY);
    let output = record(&desk, "", &format!("import os; torch.empty(1); os.system({other}); torch.empty(6 << 20)"));
    let own = output.err.rsplit("saved ").next().unwrap().lines().next().unwrap();
    assert_eq!((failed_request(&desk, "out.pickle"), failed_request(&desk, own)), (5, 6), "{}", output.err);
}

#[test]
fn a_snapshot_outlives_the_clearing_of_its_folder_and_of_the_hooks() {
    let desk = desk_with_python();
    std::fs::create_dir(desk.path("out")).unwrap();
    let program = "import os, shutil, torch
shutil.rmtree('out'); shutil.rmtree(os.environ['PYTHONPATH'].split(':')[0])
try: torch.empty(5 << 20)
finally: exit(7)";
    desk.write("job.py", program);
    assert_eq!(desk.run("record -o out/run.pickle -- python3 job.py").status, Some(7));
    assert_eq!(failed_request(&desk, "out/run.pickle"), 5);
}

#[test]
fn the_programs_own_history_calls_lose_no_oom() {
    let desk = desk_with_python();
    let program = "from torch.cuda.memory import _record_memory_history as history
history(); torch.empty(1); history(enabled=None); torch.empty(5 << 20)";
    record(&desk, "", program).refused("MemoryError");
    assert_eq!(desk.run("explain out.pickle --format json").json()["devices"][0]["events"], 3);
}

#[test]
fn workers_under_sbatch_have_their_groups_ranks_and_are_found_by_the_name_given() {
    let desk = desk_with_python().with("SLURM_PROCID", "0").with("SLURM_NTASKS", "1");
    let program = "import multiprocessing, os, time
from torch.distributed.distributed_c10d import destroy_process_group, init_process_group
def work(rank):
    torch.empty(1, device=rank)
    while not any(f':{os.getpid()},' in open(name).readline() for name in os.listdir() if name.endswith('.live')): time.sleep(0.02)
    init_process_group(rank, 2); destroy_process_group()
    if rank: torch.empty(5 << 20, device=rank)
for rank in 0, 1:
    worker = multiprocessing.get_context('fork').Process(target=work, args=(rank,)); worker.start(); worker.join()";
    record(&desk, "--live", program).succeeded();
    let mut names: Vec<_> = desk.folder.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect();
    names.sort();
    assert_eq!(names, ["job.py", "out.rank0.live", "out.rank0.pickle", "out.rank1.live", "out.rank1.pickle"]);
    for name in ["out.pickle", "out.live"] {
        let text = desk.run(&format!("explain {name}")).succeeded().out;
        assert!(text.starts_with("Rank 1 ran out of memory on GPU 1"), "{text}");
    }
    assert!(desk.run("screenshot out.pickle").succeeded().out.starts_with("╭ Ranks"));
    desk.run("tune out.pickle").refused("2 files in its place; name one, such as out.rank0.pickle");
    std::fs::remove_file(desk.path("out.rank0.pickle")).unwrap();
    desk.run("tune out.pickle").succeeded();
}

#[test]
fn a_failure_in_the_hook_leaves_the_program_alone() {
    let desk = desk_with_python();
    desk.write("job.py", "import torch\ndel torch._C._cuda_getDeviceCount\ntorch.empty(1)\nprint('done')");
    let output = desk.run("record -o out.pickle -- python3 job.py").succeeded();
    assert!(output.out == "done\n" && output.err.contains("the hook failed"), "{}", output.err);
}

const FAIL: &str = "
def fail(times):
    for _ in range(times):
        try: torch.empty(8 << 20)
        except MemoryError: pass
";

#[test]
fn threads_that_run_out_together_leave_one_whole_file() {
    let desk = desk_with_python();
    let threads =
        "import threading\ntorch.empty(1)\nfor _ in range(4): threading.Thread(target=fail, args=(25,)).start()";
    record(&desk, "", &format!("{FAIL}{threads}")).succeeded();
    assert_eq!(ooms(&desk, "out.pickle"), 100);
}

#[test]
fn caught_ooms_share_a_save_and_the_last_outlives_a_kill() {
    let desk = desk_with_python();
    let wait_and_die = "import os, time
fail(50)
print(len(torch._C.snapshots) < 10, flush=True)
while open('out.pickle', 'rb').read().count(b'J\\x00\\x00\\x80\\x00') < 50 and time.process_time() < 5: time.sleep(0.05)
os.kill(os.getpid(), 9)";
    let output = record(&desk, "", &format!("{FAIL}{wait_and_die}"));
    assert_eq!((output.status, &*output.out), (Some(137), "True\n"));
    assert_eq!(ooms(&desk, "out.pickle"), 50);
}

#[test]
fn a_fatal_oom_just_after_a_caught_one_is_saved_or_said_to_be_missing() {
    let start = "import multiprocessing, os
def work(end):
    import torch
    try: torch.empty(8 << 20)
    except MemoryError: pass
    try: torch.empty(5 << 20)
    finally: end()
";
    for (ending, saved) in [
        ("work(lambda: os._exit(3))", 2),
        ("multiprocessing.get_context('fork').Process(target=work, args=(int,)).start()", 2),
        ("work(lambda: os.kill(os.getpid(), 9))", 1),
    ] {
        let desk = desk_with_python();
        desk.write("job.py", format!("{start}{ending}"));
        let is_said = desk.run("record -o out.pickle -- python3 job.py").err.contains("before its last OOM was saved");
        // On a slow machine the second comes late enough to be saved at once.
        let found = ooms(&desk, "out.pickle");
        assert!(found >= saved && is_said == (found == 1), "{ending}: {found}, {is_said}");
    }
}

#[test]
fn inside_another_record_the_inner_one_records() {
    let desk = desk_with_python();
    desk.write("job.py", "import torch; torch.empty(1); exit(7)");
    let output =
        desk.run(&format!("record -o outer.pickle -- {} record -o inner.pickle -- python3 job.py", common::BINARY));
    assert!(output.status == Some(7) && output.err.contains("another `vramscope record`"), "{}", output.err);
    assert_eq!(ooms(&desk, "inner.pickle"), 0);
}

#[test]
fn only_a_snapshot_is_replaced_and_a_link_stays_a_link() {
    let desk = desk_with_python();
    desk.write("job.py", "import torch; torch.empty(1)");
    desk.write("model.pickle", b"\x80\x04}\x94\x8c\x07weights\x94K\x01s.");
    for output in ["job.py", "model.pickle", "/dev/null"] {
        let cause = format!("cannot write {output}");
        assert_eq!(desk.run(&format!("record -o {output} -- echo started")).refused(&cause).out, "");
    }

    std::os::unix::fs::symlink("real.pickle", desk.path("link.pickle")).unwrap();
    desk.run("record -o link.pickle -- python3 job.py").succeeded();
    assert!(desk.path("link.pickle").is_symlink() && ooms(&desk, "real.pickle") == 0);

    desk.write("out.rank1.pickle", "notes");
    let output = desk.run("record -o out.pickle -- env WORLD_SIZE=2 RANK=1 python3 job.py").succeeded();
    assert!(desk.read("out.rank1.pickle") == "notes" && output.err.contains("saved out.rank1.pid"), "{}", output.err);
}

#[test]
fn the_rules_of_a_pool_are_noted() {
    let desk = desk_with_python();
    record(&desk, "", "torch.cuda.memory.MemPool(None, True)\ntorch.empty(1)").succeeded();
    let read = "import pickle; print(pickle.load(open('out.pickle', 'rb'))['vramscope']['pools'])";
    let output = Command::new("python3").args(["-c", read]).current_dir(&desk.folder).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "[{'no_split': False, 'use_on_oom': True, 'id': [0, 1]}]\n");
}

#[test]
fn an_oom_has_its_census_though_its_thread_is_held_up() {
    // Each call in the hook takes longer than the recorder's tick.
    let program = "import pickle, sys, time
model = torch.nn.Module(weight=torch.empty(1))
sys.setprofile(lambda frame, event, _: event == 'call' and 'vramscope' in frame.f_globals['__name__'] and time.sleep(0.55))
try: torch.empty(1 << 40)
except MemoryError: sys.setprofile(None)
print('census' in pickle.load(open('out.pickle', 'rb'))['vramscope']['devices'][0])";
    assert_eq!(record(&desk_with_python(), "", program).succeeded().out, "True\n");
}
