//! `record --live`, with the stand-in for PyTorch in `fake/torch`, and its writer on heaps that are made up.
#![cfg(unix)]

mod common;

use std::process::Command;

use common::pty::Terminal;
use common::{Desk, desk_with_python, in_project};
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
    terminal.wait_for("used 2 MiB").send("q").wait_for("stop it").send("s").wait_for("told to stop").ends();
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
    assert!(desk.run("explain cr.live").err.contains("end in CR alone"));
    desk.write("crlf.live", job.replace('\n', "\r\n"));
    assert_eq!(explained(&desk, "crlf.live")["peak"]["requested"], 20 << 20);
}

#[test]
fn a_live_file_that_cannot_be_written_does_the_job_no_harm() {
    let desk = desk_with_python();
    desk.write(
        "job.py",
        "import os, torch\ntorch.empty(1)\nos.remove('run.live'); os.mkdir('run.live')\ntorch.empty(1)\n",
    );
    let output = desk.run("record --live -o run.pickle -- python3 job.py").succeeded();
    assert!(
        output.err.contains("the live file ends here") && output.err.contains("saved run.pickle"),
        "{}",
        output.err
    );
}

/// Between two looks, it makes tens of thousands of events and then keeps a block of 2 MiB and 7 bytes.
const BURST: &str = "import sys, time, torch
def wait_for(text):
    while text not in open('run.live').read(): time.sleep(0.02)
torch.empty(1)
wait_for('cards')
torch.TOTAL = 8 << 20
sys.setswitchinterval(100)
for _ in range(8000): torch.free(torch.empty(1))
torch.empty((2 << 20) + 7)
wait_for('2097159')
";

#[test]
fn a_burst_of_events_is_not_copied_while_the_job_waits() {
    let desk = desk_with_python();
    desk.write("job.py", BURST);
    desk.run("record --live -o run.pickle -- python3 job.py").succeeded();
    assert!(desk.read("run.live").contains("\"gap\"") && !desk.read("run.live").contains("free_completed"));
    assert_eq!(explained(&desk, "run.live")["final"]["requested"], (4 << 20) + 7);
}

/// Looks at random heaps, of whole or of expandable segments, and prints the last one's totals and the highest peak.
const RANDOM_HEAPS: &str = "import json, random, sys
import vramscope_live as live
live.MOST_BYTES = 60_000
random.seed(1)
expandable, MIB = sys.argv[1] == 'pages', 1 << 20
file = live.LiveFile('run.live', {}, 1)
peak = 0
for look in range(600):
    segments = []
    for slot in random.sample(range(6), 4):
        small = slot < 3
        unit, count = (128 << 10, 16) if small else (2 * MIB, 10)
        count *= random.choice([1, 2]) if expandable or not small else 1
        states = random.choices(['inactive', 'active_allocated', 'active_pending_free'], [9, 9, 1], k=count)
        frames = [dict(filename='a.py', line=slot, name='f')]
        blocks = [dict(state=state, size=unit, requested_size=unit, frames=frames) for state in states]
        kind = 'small' if small else 'large'
        segments.append(dict(device=0, address=(1 + slot // 3 << 40) + slot * 40 * MIB * (1 + slot // 3), total_size=unit * count,
                             stream=0, segment_type=kind, is_expandable=expandable, blocks=blocks))
    oom = dict(action='oom', size=1 << 30, device_free=0, stream=0)
    file.add(segments, [[oom]], dict(failed_at=1.0) if look == 101 else {})
    requested = sum(block['size'] for each in segments for block in each['blocks'] if block['state'] != 'inactive')
    peak = max(peak, requested)
print(json.dumps([sum(each['total_size'] for each in segments), requested, peak]))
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
        assert!(desk.read("run.live").len() < 70_000);
        let found = explained(&desk, "run.live");
        let totals = [&found["final"]["reserved"], &found["final"]["requested"], &found["peak"]["requested"]];
        assert_eq!(serde_json::json!(totals), truth, "{kind}");
        assert_eq!(found["repairs"], 0, "{kind}");
        assert_eq!(found["ooms"].as_array().unwrap().len(), 1);
        for command in ["tune run.live", "compare run.live -a torch", "shrink run.live -o small.ron"] {
            assert!(desk.run(command).err.contains("has gaps"), "{command}");
        }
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
    assert!(!desk.run("explain ended.live").out.contains("from full"));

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
        assert_eq!(desk.run("explain sinking.live").out.contains("largest free block has sunk"), is_warned);
    }
}
