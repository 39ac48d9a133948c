//! A recorded job runs as if the recorder were not there. PyTorch is the fake in `fake/torch`.
#![cfg(unix)]

mod common;

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};

use common::{BINARY, Desk, desk_with_python, record};

const FAIL: &str = "
def fail():
    try: torch.empty(1 << 40)
    except MemoryError: pass
";

/// Its thread gives up the GIL at every chance, while OOMs are saved with a census.
const BUSY_THREAD: &str = "
import sys, threading, time, weakref
crowd = [torch.nn.Module(weight=torch._C.Tensor(1, 1, 0)) for _ in range(5000)]
sys.setswitchinterval(1e-5)
rounds, faults, is_over = 0, [], False
def work():
    global rounds
    model = torch.nn.Module()
    while not is_over:
        old = weakref.ref(model)
        model = torch.nn.Module(forward=tuple(time.sleep(0) for _ in range(15)))
        if old(): faults.append('kept alive')
        rounds += 1
thread = threading.Thread(target=work); thread.start()
torch.empty(1)
while torch._C.snapshots.count(None) < 3: fail(); time.sleep(0.1)
is_over = True; thread.join()
# One more save may be under way.
for _ in range(500):
    interval = round(sys.getswitchinterval() * 1e6)
    if interval == 10: break
    time.sleep(0.01)
print(rounds > 0, faults, interval)
";

#[test]
fn no_object_of_a_running_thread_is_held() {
    for flags in ["", "--live"] {
        let output = record(&desk_with_python(), flags, &format!("{FAIL}{BUSY_THREAD}")).succeeded();
        assert_eq!(output.out, "True [] 10\n", "{}", output.err);
        assert!(!output.err.contains("Error"), "{}", output.err);
    }
}

/// It counts the moments at which it ran with no collector, and the collections of the youngest objects that it met.
const WATCHES_THE_COLLECTOR: &str = "
import gc, time
for _ in range(300): torch.free(torch.empty(1))
gc.collect(); gc.set_threshold(2000)
before, unguarded = gc.get_stats()[0]['collections'], 0
fail(); fail()
while torch._C.snapshots.count(None) < 2: unguarded += gc.get_threshold()[0] == 0; time.sleep(0.0005)
print(unguarded, gc.get_stats()[0]['collections'] - before)
";

#[test]
fn the_job_neither_runs_without_its_collector_nor_meets_ours() {
    assert_eq!(record(&desk_with_python(), "", &format!("{FAIL}{WATCHES_THE_COLLECTOR}")).succeeded().out, "0 0\n");
}

#[test]
fn a_thread_that_keeps_the_gil_is_not_given_a_long_turn() {
    let program = "import sys, threading
longest, is_over = 0, False
def spin():
    global longest
    while not is_over: longest = max(longest, sys.getswitchinterval())
torch.empty(1)
threads = [threading.Thread(target=spin) for _ in range(4)]
for thread in threads: thread.start()
fail(); is_over = True
print(longest)";
    assert_eq!(record(&desk_with_python(), "", &format!("{FAIL}{program}")).succeeded().out, "0.005\n");
}

#[test]
fn the_driver_is_asked_only_of_gpus_in_use_and_only_while_the_job_waits() {
    let program = "import time
torch.empty(1, device=1)
while 'segment_alloc' not in (open('out.live').read() if os.path.exists('out.live') else ''): time.sleep(0.02)
print(torch.cuda.asked)
try: torch.empty(1 << 40, device=1)
except MemoryError: print(torch.cuda.asked)";
    let output = record(&desk_with_python(), "--live", &format!("import os\n{program}")).succeeded();
    assert_eq!(output.out, "[]\n[1]\n");
}

#[test]
fn the_program_sees_no_thread_no_import_and_no_setting_of_ours() {
    let program = "import gc, sys, threading
torch.empty(1); fail()
print(len(threading.enumerate()), gc.get_threshold() == before, '_inductor' in vars(torch), 'sitecustomize' in sys.modules)";
    let desk = desk_with_python();
    let source = format!("import gc; before = gc.get_threshold(){FAIL}{program}");
    let recorded = record(&desk, "--live", &source).succeeded().out;
    let mut plain = Command::new("python3");
    let plain = plain.arg("job.py").current_dir(&desk.folder).envs(desk.environment.clone()).output().unwrap();
    assert_eq!(recorded, String::from_utf8_lossy(&plain.stdout));
    assert!(recorded.starts_with("1 True False"), "{recorded}");
}

#[test]
fn a_child_that_is_forked_in_mid_save_collects_its_garbage() {
    let program = "import gc, os, sys
usual = gc.get_threshold(), sys.getswitchinterval()
def fork():
    if os.fork() == 0: os._exit((gc.get_threshold(), sys.getswitchinterval()) != usual)
    print(gc.get_threshold()[0], os.wait()[1])
torch._C.during_snapshot.append(fork)
fail()";
    assert_eq!(record(&desk_with_python(), "", &format!("{FAIL}{program}")).succeeded().out, "0 0\n");
}

#[test]
fn a_function_that_the_recorder_wraps_can_still_be_sent_to_a_worker() {
    let program = "import os, pickle
torch.empty(1)
print([pickle.loads(pickle.dumps(each)) is each for each in (os._exit, torch.cuda.memory._snapshot)])";
    assert_eq!(record(&desk_with_python(), "", program).succeeded().out, "[True, True]\n");
}

#[test]
fn what_a_signal_handler_raises_during_a_save_reaches_the_program() {
    let program = "import os, signal, time
def time_is_up(*_): raise TimeoutError
signal.signal(signal.SIGALRM, time_is_up)
torch._C.during_snapshot.append(lambda: (os.kill(os.getpid(), signal.SIGALRM), time.sleep(0.2)))
try: fail(); time.sleep(5)
except TimeoutError: print('raised')";
    assert_eq!(record(&desk_with_python(), "", &format!("{FAIL}{program}")).succeeded().out, "raised\n");
}

#[test]
fn compiled_code_meets_no_hook_and_its_iterations_are_counted() {
    let start = "weight = torch.empty(1)
model = torch.nn.Module(lambda: None, weight=weight)
helper = torch.compile(model)
def train(): model(); torch.autograd.backward(); optimizer.step()
";
    for (setup, lines) in [
        ("run = helper", 3),
        ("run = torch.nn.Module(lambda: (helper(), helper()), weight=weight)", 3),
        ("optimizer = torch.optim.Adam([weight]); run = torch.compile(train)", 2),
        ("optimizer = torch.optim.Adam([weight]); run = lambda: (helper(), helper(), train())", 2),
        ("optimizer = torch.optim.Adam([weight]); train(); run = lambda: (helper(), optimizer.step())", 1),
    ] {
        let program = format!("{start}{setup}\nfor _ in range(9): run(); print(flush=True)");
        let output = record(&desk_with_python(), "--iterations 3", &program).succeeded();
        assert_eq!(output.out.len(), lines, "{setup}");
    }
}

/// It says how many signals it has had by the time that a SIGUSR2 comes, which is sent to `record` alone.
const COUNTS_SIGNALS: &str = "import os, signal, sys, time
seen = []
for number in signal.SIGTERM, signal.SIGINT, signal.SIGUSR1: signal.signal(number, lambda number, _: seen.append(number))
signal.signal(signal.SIGUSR2, lambda *_: (print(len(seen)), sys.exit()))
if 'apart' in sys.argv: os.setpgid(0, 0)
time.sleep(0.3)
print('ready', flush=True)
while not seen: time.sleep(0.01)
print('signalled', flush=True)
time.sleep(60)";

fn start_in_own_group(desk: &Desk, arguments: &str) -> Child {
    desk.command(arguments).process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn kill(signal: &str, target: String) {
    assert!(Command::new("sh").args(["-c", &format!("kill -s {signal} -- {target}")]).status().unwrap().success());
}

#[test]
fn one_signal_arrives_once_whoever_it_is_sent_to() {
    let desk = desk_with_python();
    desk.write("count.py", COUNTS_SIGNALS);
    for (signal, group, place) in [("TERM", "-", ""), ("USR1", "-", ""), ("INT", "", ""), ("TERM", "-", "apart")] {
        let mut child = start_in_own_group(&desk, &format!("record -o out.pickle -- python3 count.py {place}"));
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        lines.next();
        kill(signal, format!("{group}{}", child.id()));
        lines.next();
        kill("USR2", child.id().to_string());
        assert_eq!(lines.next().as_deref(), Some("1"), "{signal} to {group}pid {place}");
        assert!(child.wait().unwrap().success());
    }
}

#[test]
fn fit_gives_no_answer_from_a_run_that_caught_ctrl_c() {
    let desk = desk_with_python();
    // SIGTERM stands in for it, since tests may be run with SIGINT ignored.
    let program = "import signal, sys, time, torch
signal.signal(signal.SIGTERM, signal.default_int_handler)
torch.empty(1)
try: print('ready', flush=True); time.sleep(60)
except KeyboardInterrupt: pass";
    desk.write("job.py", program);
    let mut child = start_in_own_group(&desk, "fit --unprotected --values 1,2 --keep kept -- python3 job.py {}");
    let mut errors = BufReader::new(child.stderr.take().unwrap());
    errors.by_ref().lines().find(|line| line.as_ref().unwrap() == "ready");
    kill("TERM", child.id().to_string());
    let mut rest = String::new();
    errors.read_to_string(&mut rest).unwrap();
    assert!(rest.contains("no answer") && !rest.contains("job.py 2"), "{rest}");
    assert_eq!(child.wait().unwrap().signal(), Some(15));
}

#[test]
#[cfg(target_os = "linux")]
fn only_the_jobs_own_processes_are_killed() {
    let desk = desk_with_python();
    // The bystander leaves an orphan while the job runs, and so does the job.
    let wait_for = |file: &str| format!("while [ ! -e {file} ]; do sleep 0.05; done");
    let bystander = format!(
        "({}; ( ({}; touch orphan) & ); touch left; {}; touch child)",
        wait_for("up"),
        wait_for("over"),
        wait_for("over")
    );
    desk.write(
        "job.sh",
        format!(
            "touch up; (setsid sh -c 'echo $$ > pid; exec sleep 600' &); {}; {}",
            wait_for("left"),
            wait_for("pid")
        ),
    );
    let line = format!("{bystander} & exec {BINARY} record --iterations 1 -o out.pickle -- sh job.sh");
    let mut shell = Command::new("sh");
    let mut shell = shell
        .args(["-c", &line])
        .current_dir(&desk.folder)
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut output = shell.stdout.take().unwrap();
    assert!(shell.wait().unwrap().success());
    desk.write("over", "");
    // All of them have this pipe, so it ends only if the job's `sleep` has been killed.
    common::in_time(|| output.read_to_end(&mut Vec::new()).unwrap());
    assert!(desk.path("child").exists() && desk.path("orphan").exists());
}
