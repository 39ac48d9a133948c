//! `record --live`, with the fake PyTorch in `fake/torch`, and its writer on heaps that are made up.
#![cfg(unix)]

mod common;

use std::process::Command;

use common::pty::Terminal;
use common::{Desk, desk_with_python, in_project, record};
use serde_json::Value;

/// Each file that appears lets it take another block. The third does not fit.
const JOB: &str = "import os, sys, time, torch
open('pid', 'w').write(str(os.getpid()))
print('input:', repr(sys.stdin.read()))
for name in '.', 'second', 'third':
    while not os.path.exists(name): time.sleep(0.02)
    torch.empty(2 << 20)
";

fn desk_with_job() -> Desk {
    let desk = desk_with_python();
    desk.write("job.py", JOB);
    desk
}

fn explained(desk: &Desk, file: &str) -> Value {
    desk.run(&format!("explain {file} --format json")).json()["devices"][0].clone()
}

fn is_running(desk: &Desk) -> bool {
    Command::new("sh").args(["-c", &format!("kill -0 {}", desk.read("pid"))]).output().unwrap().status.success()
}

#[test]
fn the_screen_follows_the_job_into_its_oom_and_the_job_outlives_the_screen() {
    let desk = desk_with_job();
    let mut terminal = Terminal::open(&desk, "record --live -o run.pickle -- python3 job.py");
    terminal.wait_for("used 2 MiB").wait_for("• live").wait_for("input: ''").send(" ").wait_for("frozen");
    desk.write("second", "");
    terminal.wait_for("event 2/4").send("G").wait_for("used 4 MiB").send("q").wait_for("leave it running").send("\r");
    assert_eq!(terminal.wait_for("goes on").ends(), 0);
    assert!(is_running(&desk));

    let mut again = Terminal::open(&desk, "run.live");
    again.wait_for("used 4 MiB");
    desk.write("third", "");
    assert_eq!(again.wait_for("Out of memory").wait_for("ended").send("q").ends(), 0);
}

#[test]
fn quitting_can_stop_the_job() {
    let desk = desk_with_job();
    let mut terminal = Terminal::open(&desk, "record --live -o run.pickle -- python3 job.py");
    terminal.wait_for("used 2 MiB").send("q").wait_for("stop it").send("s").wait_for("told to stop");
    // The job's status is passed on if it has ended by then.
    assert!(matches!(terminal.ends(), 0 | 143));
    // The last that `record` does is to say where the run is.
    Terminal::open(&desk, "run.live").wait_for("the run is in run.live");
    assert!(!is_running(&desk));
}

#[test]
fn a_file_can_be_cut_at_any_byte_and_a_rerun_keeps_its_oom() {
    let desk = desk_with_job();
    desk.write("second", "");
    desk.write("third", "");
    assert_eq!(desk.run("record --live -o run.pickle -- python3 job.py").status, Some(1));
    let whole = desk.read("run.live");
    let line_ends = whole.match_indices('\n').flat_map(|(at, _)| [at - 9, at, at + 1]);
    for cut in line_ends.chain([3, 30]) {
        desk.write("cut", &whole[..cut]);
        let ooms = explained(&desk, "cut")["ooms"].as_array().map_or(0, Vec::len);
        let has_oom_line =
            whole[..cut].split_inclusive('\n').any(|line| line.contains("\"oom\"") && line.ends_with('\n'));
        assert_eq!(ooms, usize::from(has_oom_line), "cut at {cut}");
    }
    desk.run("record --live -o run.pickle -- python3 -c 'import torch; torch.empty(1)'").succeeded();
    assert_eq!(desk.read("run.previous.live"), whole);
    assert_eq!(explained(&desk, "run.live")["live_file"]["ended"], true);
}

#[test]
fn lines_that_end_in_cr_alone_are_not_taken_for_an_empty_run() {
    let desk = Desk::new();
    let job = running_job(1024, &[vec![("segment_alloc", 0, 20), ("alloc", 0, 20)]]);
    desk.write("cr.live", job.replace('\n', "\r"));
    desk.run("explain cr.live").refused("end in CR alone");
    desk.write("crlf.live", job.replace('\n', "\r\n"));
    assert_eq!(explained(&desk, "crlf.live")["peak"]["requested"], 20 << 20);
}

/// `settle` keeps a block of a new size, and waits until some live file has it. Threads switch only at such waits, since
/// the stand-in's calls are Python, which a switch could split.
const HELPERS: &str = "import glob, os, sys, time
torch._C.TOTAL = 1 << 40
sys.setswitchinterval(100)
sizes = iter(range((2 << 20) + 1, 3 << 20))
def has(name, text):
    try: return text in open(name).read()
    except OSError: return False
def settle():
    size = next(sizes); torch.empty(size)
    while not any(has(name, f',{size},') for name in glob.glob('*.live')): time.sleep(0.02)
def forward(): return torch.empty(64 << 20)
def train(iterations):
    for _ in range(iterations): kept = forward(); torch.autograd.backward(); torch.free(kept)
def burst(count):
    for _ in range(count): torch.free(torch.empty(1))
";

fn live_run(desk: &Desk, flags: &str, program: &str) -> (Value, common::Output) {
    let output = record(desk, &format!("--live {flags}"), &format!("{HELPERS}{program}"));
    assert!(!output.err.contains("Error:") || output.err.contains("MemoryError"), "{}", output.err);
    let live = explained(desk, "out.live");
    let has_oom = live["ooms"][0].is_object();
    (live, output.exited(has_oom.into()))
}

#[test]
fn drains_lose_nothing_and_the_programs_own_dump_has_them_all() {
    let program = "train(2); settle()
torch._C.during_snapshot.append(lambda: torch.empty(3 << 20))
train(2); settle()
torch.cuda.reset_accumulated_memory_stats()
train(2); settle()
dump = torch.cuda.memory._snapshot()['device_traces'][0]
print(len(dump), dump[0]['frames'][0]['name'])";
    for old in ["", "1"] {
        let desk = desk_with_python().with("FAKE_OLD_TORCH", old);
        let (live, output) = live_run(&desk, "", program);
        assert_eq!(
            (output.out.lines().last(), &live["live_file"]["gaps"]),
            (Some("68 forward"), &0.into()),
            "old: {old}"
        );
        let mut saved = explained(&desk, "out.pickle");
        // Only the snapshot has the searches for holders.
        saved["peak"]["held_by"].take();
        for key in ["events", "iterations", "peak", "final"] {
            assert_eq!(live[key], saved[key], "{key}");
            assert!(!live[key].is_null(), "{key}");
        }
    }
}

#[test]
fn a_job_whose_counters_come_back_to_the_same_is_not_taken_for_idle() {
    let program = "for count in 1, 2:
    torch.cuda.reset_accumulated_memory_stats(); burst(1)
    while not has('out.live', '') or open('out.live').read().count('segment_free') < count: time.sleep(0.02)";
    let (live, _) = live_run(&desk_with_python(), "", program);
    assert_eq!([&live["events"], &live["live_file"]["gaps"]], [10, 0]);
}

#[test]
fn a_limit_that_the_program_sets_is_in_the_file_before_any_save() {
    let program = "import json
torch.empty(1); torch._C._cuda_setMemoryFraction(0.75, 0); settle()
lines = [json.loads(line) for line in open('out.live') if line.endswith('\\n')]
card = [line['cards'] for line in lines if line.get('cards')][-1][0]
print(card['limit'] / card['total'])";
    let (_, output) = live_run(&desk_with_python(), "", program);
    assert_eq!(output.out, "0.75\n");
}

#[test]
fn events_that_vanish_from_the_ring_make_a_gap() {
    let (live, _) = live_run(&desk_with_python(), "", "settle(); burst(3); torch._C.rings[0].clear(); settle()");
    assert_eq!((&live["live_file"]["gaps"], &live["final"]["requested"]), (&1.into(), &((4 << 20) + 3).into()));
}

#[test]
fn a_burst_is_not_copied_while_the_job_waits_and_spoils_only_its_own_stretch() {
    let desk = desk_with_python();
    let program = "train(2); settle(); burst(12_000); settle(); train(4); settle(); torch.empty(1 << 41)";
    let (live, _) = live_run(&desk, "--live-budget 1", program);
    assert!((1..100).contains(&desk.read("out.live").matches("free_completed").count()));
    assert_eq!((&live["live_file"]["gaps"], &live["repairs"]), (&1.into(), &0.into()));
    assert!(
        live["iterations"].as_u64() >= Some(2) && live["peak"]["live_by_role"]["activations"] == 64 << 20,
        "{live}"
    );
    assert_eq!(live["ooms"][0]["request"], 1_u64 << 41);
    assert!(explained(&desk, "out.pickle")["events"].as_u64() > Some(60_000), "the snapshot has the burst");
}

#[test]
fn a_stretch_between_gaps_has_roles_and_can_be_replayed() {
    let desk = Desk::new();
    let pass = r#"[0,"alloc",4294967296,8388608,0,1],[0,"alloc",4303355904,4194304,0,0],[0,"free_completed",4294967296,8388608,0,0],[0,"free_completed",4303355904,4194304,0,0]"#;
    let lines = [
        r#"{"vramscope_live":2}"#.to_owned(),
        r#"{"frames":[["a.py",7,"forward"],["a.py",18446744073709551615,"f"]],"stacks":[[0]],"events":[[0,"segment_alloc",4294967296,20971520,0,0]]}"#
            .into(),
        format!(r#"{{"time":1,"events":[{pass}]}}"#),
        r#"{"time":2,"gap":[[0,"alloc",4311744512,4194304,0,1]]}"#.into(),
        format!(r#"{{"time":3,"events":[{pass},{pass},{pass}]}}"#),
        r#"{"time":4,"gap":[],"end":true}"#.into(),
    ];
    desk.write("run.live", lines.join("\n") + "\n");
    let found = explained(&desk, "run.live");
    assert_eq!((&found["live_file"]["gaps"], &found["iterations"]), (&2.into(), &4.into()));
    assert_eq!(found["peak"]["live_by_role"]["activations"], 12 << 20, "{found}");
    let phase = |at: u32| explained(&desk, &format!("run.live --at {at}"))["at"]["phase"].take();
    assert_eq!([phase(6), phase(7)], [Value::Null, "forward".into()]);
    for command in ["tune run.live", "compare run.live", "explain run.live -a buddy"] {
        let text = desk.run(command).succeeded().out.replace('\n', " ");
        assert!(text.contains("its events 7 to 18 alone"), "{command}: {text}");
    }
    assert_eq!(desk.run("plan run.live --format json").json()["lower_bound"], 16 << 20);
    assert!(
        desk.run("screenshot run.live --keys ':save a.ron'")
            .succeeded()
            .out
            .contains("Saved one stretch that has no gap")
    );
    desk.run("screenshot run.live --at 5 --keys ':alloc mine 1' --keys ':save b.ron'").succeeded();
    desk.run("screenshot run.live --at 6 --keys ':alloc mine 1' --keys ':save c.ron'").succeeded();
    assert!(desk.read("b.ron").contains("mine") && desk.read("c.ron").contains("mine"));
}

#[test]
fn a_private_pool_is_told_apart() {
    let desk = desk_with_python();
    let program = "torch.cuda.memory.MemPool(); torch.empty(8 << 20, pool=(0, 1)); settle(); torch.empty(1 << 41)";
    let (live, _) = live_run(&desk, "", program);
    let pools = &live["ooms"][0]["live_by_pool"];
    assert!(
        pools.as_array().unwrap().len() == 2 && *pools == explained(&desk, "out.pickle")["ooms"][0]["live_by_pool"]
    );
}

#[test]
fn a_file_that_is_deleted_or_emptied_comes_back_whole() {
    let program = "settle(); os.remove('out.live'); settle(); open('out.live', 'w').close(); settle()";
    let (live, _) = live_run(&desk_with_python(), "", program);
    assert_eq!((&live["events"], &live["live_file"]["gaps"]), (&6.into(), &0.into()));
}

#[test]
fn two_runs_with_one_name_keep_a_file_each() {
    let desk = desk_with_python();
    desk.write("other.py", "import torch; torch.empty(1)");
    let other = format!("os.system('{} record --live -o out.pickle -- python3 other.py')", common::BINARY);
    let (live, output) = live_run(&desk, "", &format!("settle(); {other}; settle()"));
    let others = output.err.split("the run is in ").nth(1).unwrap().lines().next().unwrap();
    assert_eq!((&live["events"], &explained(&desk, others)["events"]), (&4.into(), &2.into()), "{}", output.err);

    // As a run on another machine does, which cannot tell that this one is alive.
    let takes_name =
        r#"settle(); open('new', 'w').write('{"vramscope_live":2,"pid":1}\n'); os.rename('new', 'out.live'); settle()"#;
    let output = record(&desk, "--live", &format!("{HELPERS}{takes_name}")).succeeded();
    assert_eq!(desk.read("out.live").lines().count(), 1);
    let moved = output.err.split_whitespace().find(|word| word.starts_with("out.pid")).unwrap();
    assert_eq!(explained(&desk, moved)["events"], 4);
}

#[test]
fn a_live_file_that_cannot_be_written_does_the_job_no_harm() {
    let desk = desk_with_python();
    std::fs::create_dir(desk.path("out")).unwrap();
    let program = "import os, shutil, time, torch
torch.empty(1)
while not os.path.exists('out/run.live'): time.sleep(0.02)
shutil.rmtree('out')
while not any(name.startswith('failed') for name in os.listdir(os.environ['PYTHONPATH'].split(':')[0])): time.sleep(0.02)
os.mkdir('out'); torch.empty(1)";
    desk.write("job.py", program);
    let output = desk.run("record --live -o out/run.pickle -- python3 job.py").succeeded();
    assert!(
        output.err.contains("could not be written") && output.err.contains("saved out/run.pickle"),
        "{}",
        output.err
    );
    assert_eq!(explained(&desk, "out/run.live")["events"], 4);
}

/// Samples random heaps, of whole or of expandable segments. After each it follows some events, and checks that undoing
/// a bridge leads back. It prints the last heap's totals and the highest peak.
const RANDOM_HEAPS: &str = "import json, random, sys
from vramscope import live_text
from vramscope.events import Event, Stacks
from vramscope.heap import Heap, bridge
live_text.PART_BYTES = 15_000
random.seed(1)
expandable, MIB = sys.argv[1] == 'pages', 1 << 20
text, stacks, peak = live_text.LiveText(), Stacks(), 0
def random_heap(layout):
    global peak
    dice = random.Random(layout)
    segments = []
    for slot in dice.sample(range(6), 4):
        small = slot < 3
        unit, count = (128 << 10, 16) if small else (2 * MIB, 10)
        count *= dice.choice([1, 2]) if expandable or not small else 1
        states = random.choices(['inactive', 'active_allocated', 'active_pending_free'], [9, 9, 1], k=count)
        frames = [dict(filename='a.py', line=slot, name='f')]
        blocks = [dict(state=state, size=unit, requested_size=unit, frames=frames) for state in states]
        kind = 'small' if small else 'large'
        segments.append(dict(device=0, address=(1 + slot // 3 << 40) + slot * 40 * MIB * (1 + slot // 3), total_size=unit * count,
                             stream=0, segment_type=kind, is_expandable=expandable, blocks=blocks))
    requested = sum(block['size'] for each in segments for block in each['blocks'] if block['state'] != 'inactive')
    peak = max(peak, requested)
    return Heap.of(segments, stacks), sum(each['total_size'] for each in segments), requested
for time in range(300):
    (sampled, *_), (heap, reserved, requested) = random_heap(time), random_heap(time)
    events = bridge(sampled, heap) + [Event(0, 'oom', 0, 1 << 30, 0, (), (0, 0))] * (time == 101)
    heap.undo(bridge(text.heap, heap))
    assert bridge(text.heap, heap) == []
    text.add(time, {}, {}, sampled, [events])
    text.make_room()
open('run.live', 'wb').write(b'{\"vramscope_live\":2}\\n' + b''.join(text.lines()))
print(json.dumps([reserved, requested, peak]))
";

#[test]
fn across_gaps_the_heap_is_exact_and_thinning_keeps_the_peak_and_the_oom() {
    for kind in ["whole", "pages"] {
        let desk = Desk::new();
        let mut python = Command::new("python3");
        python
            .args(["-B", "-S", "-c", RANDOM_HEAPS, kind])
            .env("PYTHONPATH", in_project("assets"))
            .current_dir(&desk.folder);
        let output = python.output().unwrap();
        let truth: Value = serde_json::from_slice(&output.stdout)
            .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)));
        assert!(desk.read("run.live").len() < 100_000);
        let found = explained(&desk, "run.live");
        let totals = [&found["final"]["reserved"], &found["final"]["requested"], &found["peak"]["requested"]];
        assert_eq!(serde_json::json!(totals), truth, "{kind}");
        assert_eq!(found["repairs"], 0, "{kind}");
        assert_eq!(found["ooms"].as_array().unwrap().len(), 1);
        assert!(
            found["live_file"]["thinned_events"].as_u64() > Some(0)
                && found["live_file"]["gaps"].as_u64().unwrap() < 20
        );
    }
}

/// A line for each second, with its events.
fn running_job(card_mib: u64, seconds: &[Vec<(&str, u64, u64)>]) -> String {
    let mut text = format!(
        "{{\"vramscope_live\":1}}\n{{\"frames\":[[\"a.py\",7,\"f\"]],\"stacks\":[[0]],\"cards\":[{{\"total\":{}}}]}}\n",
        card_mib << 20
    );
    for (time, events) in seconds.iter().enumerate() {
        let spell =
            |&(action, at, mib): &(&str, u64, u64)| format!("[0,\"{action}\",{},{},0,1]", (1024 + at) << 20, mib << 20);
        text +=
            &format!("{{\"time\":{time},\"events\":[{}]}}\n", events.iter().map(spell).collect::<Vec<_>>().join(","));
    }
    text
}

#[test]
fn a_running_job_is_warned_of_what_it_is_heading_for() {
    let desk = Desk::new();
    let leak: Vec<_> =
        (0..50).map(|second| vec![("segment_alloc", 20 * second, 20), ("alloc", 20 * second, 20)]).collect();
    desk.write("leak.live", running_job(2000, &leak));
    let text = desk.run("explain leak.live").succeeded().out;
    assert!(text.contains("a.py:7 allocates keeps growing") && text.contains("about 50 s from full"), "{text}");
    desk.write("ended.live", running_job(2000, &leak) + "{\"end\":true}\n");
    let text = desk.run("explain ended.live").succeeded().out;
    assert!(text.contains("a.py:7") && !text.contains("from full"), "{text}");

    let mut sinking = vec![vec![("segment_alloc", 0, 200)]];
    for at in (0..120).step_by(4) {
        sinking.push(vec![
            ("alloc", at, 4),
            ("alloc", at + 4, 60),
            ("free_requested", at + 4, 60),
            ("free_completed", at + 4, 60),
        ]);
    }
    for (card, is_warned) in [(210, true), (2000, false)] {
        desk.write("sinking.live", running_job(card, &sinking));
        assert_eq!(desk.run("explain sinking.live").succeeded().out.contains("largest free block has sunk"), is_warned);
    }
}
