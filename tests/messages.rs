//! OOM messages among a job's output, and the pages that PyTorch writes. The figures are made up.

mod common;

use std::io::Read;

use base64::Engine;
use common::pty::Terminal;
use common::{Desk, in_project};
use serde_json::{Value, json};

const GIB: u64 = 1 << 30;
const MIB: u64 = 1 << 20;

/// In GiB, on a card of 40. `middle` is what PyTorch says of processes and limits.
fn message(request: f64, free: f64, middle: &str, live: f64, cached: f64) -> String {
    format!(
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {request:.2} GiB. GPU 0 has a total capacity of \
         40.00 GiB of which {free:.2} GiB is free. {middle} Of the allocated memory {live:.2} GiB is allocated by \
         PyTorch, and {cached:.2} GiB is reserved by PyTorch but unallocated."
    )
}

fn full() -> String {
    message(2.0, 0.5, "Including non-PyTorch memory, this process has 39.25 GiB memory in use.", 38.0, 0.25)
}

fn ooms(log: impl AsRef<[u8]>) -> Vec<Value> {
    let desk = Desk::new();
    desk.write("job.out", log);
    let report = desk.run("explain job.out --format json").json();
    report["devices"].as_array().unwrap().iter().flat_map(|device| device["ooms"].as_array().unwrap().clone()).collect()
}

fn only(log: impl AsRef<[u8]>) -> Value {
    let [oom] = ooms(log).try_into().unwrap();
    oom
}

fn report(log: &str) -> String {
    let desk = Desk::new();
    desk.write("job.out", log);
    desk.run("explain job.out").succeeded().out
}

#[test]
fn each_kind_has_its_verdict_its_certainty_and_its_next_step() {
    let own = |gib: &str| format!("Including non-PyTorch memory, this process has {gib} GiB memory in use.");
    for (log, diagnosis, certainty, next) in [
        (full(), "too_much_live", "certain", "vramscope record"),
        (message(1.0, 0.25, "", 38.0, 1.0), "too_much_live", "likely", "vramscope record"),
        (message(4.0, 1.0, "", 28.0, 10.0), "fragmentation", "likely", "vramscope record"),
        (message(2.0, 0.5, &own("15.00"), 14.0, 0.25), "held_elsewhere", "likely", "nvidia-smi"),
        (message(2.0, 0.5, &own("39.25"), 14.0, 0.25), "held_elsewhere", "likely", "in this process"),
        (message(2.0, 19.0, "20.00 GiB allowed;", 19.0, 0.5), "limit", "certain", "memory_fraction"),
        // A limit that the request stays under is not the cause.
        (message(2.0, 0.5, "30.00 GiB allowed;", 14.0, 0.25), "held_elsewhere", "likely", "nvidia-smi"),
        (message(2.0, 19.0, &own("17179869184.00"), 19.0, 0.5), "unknown", "unknown", "nvidia-smi"),
        (message(41.0, 30.0, "", 8.0, 1.0), "request_too_large", "certain", "Print the shapes"),
        (message(1.0, 0.0, "", 55.0, 1.0), "too_much_live", "certain", "vramscope record"),
        ("RuntimeError: CUDA error: out of memory".into(), "unknown", "unknown", "nvidia-smi"),
    ] {
        let oom = only(&log);
        assert_eq!([&oom["diagnosis"], &oom["certainty"]], [diagnosis, certainty], "{log}");
        let text = report(&log);
        assert!(text.lines().nth(2).is_some_and(|line| line.starts_with("Next: ") && line.contains(next)), "{text}");
    }
}

#[test]
fn the_card_is_shared_out_whole() {
    let parts = |log: String| -> Vec<String> {
        let describe = |part: &Value| format!("{} {}", part["part"], part["bytes"].as_u64().unwrap() / MIB);
        only(log)["card"].as_array().unwrap().iter().map(|part| describe(part).replace('"', "")).collect()
    };
    assert_eq!(parts(full()), ["live 38912", "cached 256", "own_other 1024", "other_processes 256", "free 512"]);
    // In a container, the job is among the process ids.
    let ids = "Process 7 has 20.00 GiB memory in use. Process 8 has 19.25 GiB memory in use.";
    assert_eq!(
        parts(message(2.0, 0.5, ids, 18.0, 0.25)),
        ["live 18432", "cached 256", "own_other 1024", "other_processes 20736", "free 512"]
    );
}

#[test]
fn older_wordings_mean_other_things_by_their_figures() {
    let old = |last: &str| {
        only(format!(
            "CUDA out of memory. Tried to allocate 1.00 GiB (GPU 2; 16.00 GiB total capacity; 9.00 GiB already \
             allocated; 512.00 MiB free; {last})"
        ))
    };
    assert_eq!(old("5.00 GiB cached")["reserved"], 14 * GIB);
    assert_eq!(old("14.00 GiB reserved in total by PyTorch")["reserved"], 14 * GIB);
}

#[test]
fn other_frameworks_give_their_requests() {
    for (log, request) in [
        (
            "OOM when allocating tensor with shape[8,1024,1024] and type half on /device:GPU:0 by allocator GPU_0_bfc",
            16,
        ),
        ("XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 33554432 bytes.", 32),
        (
            "Out of memory error on GPU 1. Cannot allocate 48.000000MB memory on GPU 1, 9.500000GB memory has been allocated and available memory is only 8.000000MB.",
            48,
        ),
        (
            "MPS backend out of memory (MPS allocated: 8.00 GB, other allocations: 1.00 GB, max allowed: 9.00 GB). Tried to allocate 64.00 MB on private pool.",
            64,
        ),
    ] {
        assert_eq!(only(log)["request"], request * MIB, "{log}");
    }
}

#[test]
fn how_it_was_pasted_changes_nothing() {
    let clean = full();
    let cut = |width: usize, prefix: &str, end: &str| -> String {
        clean.as_bytes().chunks(width).map(|line| format!("{prefix}{}{end}", String::from_utf8_lossy(line))).collect()
    };
    let by_words = |prefix: &str| -> String {
        clean.split(' ').collect::<Vec<_>>().chunks(9).map(|words| format!("{prefix}{}\n", words.join(" "))).collect()
    };
    let utf16: Vec<u8> = format!("\u{feff}{clean}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let mut logs = vec![utf16, [b"\xff\x80 junk\n", clean.as_bytes()].concat()];
    logs.extend(
        [
            cut(80, "", "\n"),
            cut(61, "", "\r\n"),
            by_words("# "),
            by_words("> "),
            by_words("[rank0]: "),
            by_words("(Worker pid=41) ERROR 03-04 10:11:12 [core.py:9] "),
            format!(" 12%|██    | 3/25\r 16%|███   | 4/25\r\x1b[31m{clean}\x1b[0m"),
            json!({"log": clean, "stream": "stderr"}).to_string() + "\n",
            format!("{:#}", json!({"cells": [{"outputs": [{"traceback": [clean]}]}]})),
        ]
        .map(String::into_bytes),
    );
    let expected = only(&clean);
    for log in logs {
        let oom = only(&log);
        assert!(
            ["verdict", "card"].iter().all(|key| oom.get(key).unwrap() == &expected[key]),
            "{}",
            String::from_utf8_lossy(&log)
        );
    }
}

#[test]
fn what_was_put_around_a_log_changes_nothing() {
    let lines =
        ["Traceback (most recent call last):", "  File \"job/net.py\", line 7, in <module>", "    y = a < b", &full()];
    let clean = lines.join("\n") + "\n";
    let each = |wrap: &dyn Fn(&str) -> String| lines.iter().map(|line| wrap(line) + "\n").collect::<String>();
    let markup = clean.replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;");
    let logged = json!({"level": "ERROR", "msg": "step failed", "stack": clean});
    let noise = "step 12 loss 0.5\n".repeat(70_000);
    let entries: Vec<Value> = lines.iter().map(|line| json!({"insertId": "a1", "textPayload": line})).collect();
    let long_entries = [vec![json!({"textPayload": "step 12 loss 0.5"}); 40_000], entries.clone()].concat();
    let mut logs: Vec<Vec<u8>> = [
        "\0".repeat(2 << 20) + &clean,
        format!("step 1\n{}{clean}", "\0".repeat(300)),
        format!("{}\n{clean}", json!({"segments": []})),
        format!("{}\n{noise}{clean}", json!({"segments": 4})),
        format!("<html><body><pre>{markup}</pre></body></html>"),
        format!("<!DOCTYPE html><div>{}</div>", markup.replace('\n', "<br/>")),
        format!("<html><pre>{noise}{markup}</pre></html>"),
        format!("starting\n{logged}\n"),
        format!("2031-02-03T04:05:06.7Z stderr F {logged}\n"),
        json!({"log": format!("{logged}\n"), "stream": "stderr"}).to_string(),
        json!({"cells": [{"outputs": [{"text": noise}, {"traceback": lines}]}]}).to_string(),
        format!("{:#}", json!(entries)),
        json!(long_entries).to_string(),
        format!("level=error msg={clean:?}"),
        each(&|line| json!({"t": 17.5, "line": line}).to_string()),
        each(&|line| format!("\x1b[1;36m(Worker pid=3)\x1b[0;0m {line}")),
    ]
    .map(String::into_bytes)
    .into();
    for tail in [0, 30_000, 2_000_000] {
        let mut packed = Vec::new();
        let log = format!("{clean}{}", (0..tail / 10).map(|step| format!("step {step}\n")).collect::<String>());
        flate2::read::GzEncoder::new(log.as_bytes(), Default::default()).read_to_end(&mut packed).unwrap();
        logs.push(packed[..packed.len() - 6 - tail / 1000].to_vec());
    }
    let expected = only(&clean);
    assert_eq!(expected["frame"], "job/net.py:7");
    for (index, log) in logs.iter().enumerate() {
        let oom = only(log);
        assert!(["verdict", "card", "frame", "count"].iter().all(|key| oom[key] == expected[key]), "{index}: {oom}");
    }
}

#[test]
fn no_break_spaces_are_spaces() {
    let message = "XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 33554432 bytes.";
    assert_eq!(only(message.replace(' ', "\u{a0}"))["request"], 32 * MIB);
}

#[test]
fn ranks_that_fail_alike_are_one_oom() {
    let alike = (0..4).map(|rank| format!("[rank{rank}]: {}\n", full().replace("GPU 0", &format!("GPU {rank}"))));
    let log = alike.collect::<String>() + &format!("[rank4]: {}\n", message(2.0, 0.5, "", 14.0, 0.25));
    let found = ooms(&log);
    assert_eq!((found.len(), &found[0]["count"], &found[0]["ranks"]), (2, &json!(4), &json!([0, 1, 2, 3])));
    assert!(report(&log).contains("on ranks 0-3 and GPUs 0-3"));
}

#[test]
fn a_traceback_gives_the_users_line_and_the_phase() {
    let torch = "/env/lib/python3.11/site-packages/torch";
    let traceback = |rank: u32, line: u32, file: &str, function: &str| {
        [
            "Traceback (most recent call last):".into(),
            format!("  File \"train.py\", line {line}, in main"),
            format!("  File \"{torch}/{file}\", line 90, in {function}"),
            message(2.0 + f64::from(rank), 0.5, "", 38.0, 0.25),
        ]
        .map(|text: String| format!("[rank{rank}]: {text}\n"))
    };
    let ranks = [
        traceback(0, 11, "nn/modules/module.py", "_call_impl"),
        traceback(1, 12, "_tensor.py", "backward"),
        traceback(2, 13, "optim/adam.py", "step"),
    ];
    let interleaved: String = (0..4).flat_map(|line| ranks.iter().map(move |rank| &*rank[line])).collect();
    let found: Vec<String> = ooms(interleaved).iter().map(|oom| format!("{} {}", oom["frame"], oom["phase"])).collect();
    assert_eq!(found, [r#""train.py:11" "forward""#, r#""train.py:12" "backward""#, r#""train.py:13" "optimizer""#]);

    let wrapped = ranks[0].concat().replace("CUDA out", "CUDA\n[rank0]: out");
    assert_eq!(only(wrapped)["frame"], "train.py:11");

    let anothers = format!("{}ValueError: no\n{}", ranks[0][..3].concat().replace("[rank0]: ", ""), full());
    assert_eq!(only(anothers)["frame"], Value::Null);
}

/// The lines of two processes, taken in turns, each behind `prefix(process, line)`.
fn interleaved(prefix: impl Fn(usize, usize) -> String) -> String {
    let mut log = String::new();
    for line in 0..5 {
        for process in 0..2 {
            let text = match line {
                0 => "Traceback (most recent call last):".into(),
                1 | 3 => format!("  File \"job{process}.py\", line {line}, in run"),
                2 => "    step()".into(),
                _ => message(2.0 + process as f64, 0.5, "", 38.0, 0.25),
            };
            log += &format!("{}{text}\n", prefix(process, 2 * line + process));
        }
    }
    log
}

#[test]
fn each_process_has_its_own_traceback_behind_any_prefix() {
    let prefixes: [fn(usize, usize) -> String; 7] = [
        |process, _| format!("3: [rank{process}]: "),
        |process, _| format!("(Actor pid=7{process}, ip=10.0.0.1) "),
        |process, line| format!("2031-02-03 04:05:{line:02},{line}17 [{process}] "),
        |process, line| format!("{} [default{process}]:", line + 98),
        |process, _| format!("trainer-{}  | ", ["left", "right"][process]),
        |process, _| format!("[1,{process}]<stderr>:"),
        |process, line| format!("(Worker_{process} pid=9) ERROR 02-03 04:05:{line:02} [core.py:{line}] "),
    ];
    let in_json = |line: &str| {
        let (process, text) = line.split_at(1);
        json!({"message": text, "pid": process}).to_string() + "\n"
    };
    let json_log = interleaved(|process, _| process.to_string()).lines().map(in_json).collect();
    for log in prefixes.map(interleaved).into_iter().chain([json_log]) {
        let found: Vec<String> = ooms(&log).iter().map(|oom| format!("{} {}", oom["frame"], oom["request"])).collect();
        assert_eq!(found, [format!("\"job0.py:3\" {}", 2 * GIB), format!("\"job1.py:3\" {}", 3 * GIB)], "{log}");
    }
}

#[test]
fn a_rank_is_not_a_task_or_a_line_number() {
    let ranks = |log: String| only(log)["ranks"].clone();
    assert_eq!(ranks(format!(" 1: [rank12]: {}", full())), json!([12]));
    assert_eq!(ranks(format!("0: step\n1: step\n0: step\n1: {}", full())), json!([1]));
    assert_eq!(ranks((0..3).map(|task| format!("{task}: {}\n", full())).collect()), json!([0, 1, 2]));
    assert_eq!(ranks(format!("40: start\n41: step\n42: {}", full())), json!([]));
}

#[test]
fn a_chained_exception_is_the_same_oom() {
    let start = "Traceback (most recent call last):\n";
    let frame = |file: &str| format!("  File \"{file}\", line 5, in run\n    go()\n");
    let catcher = frame("/env/site-packages/lib/a.py");
    let chained = |link: &str, second: &str| {
        format!(
            "{start}{catcher}{}\n\n{link}\n\n{start}{}{catcher}{}{second}\n",
            full(),
            frame("job.py"),
            frame("handler.py")
        )
    };
    let direct = "The above exception was the direct cause of the following exception:";
    let handling = "During handling of the above exception, another exception occurred:";
    let retried = chained(handling, &message(1.0, 0.25, "", 38.5, 0.0));
    for log in [chained(direct, "RuntimeError: CUDA error: out of memory"), chained(direct, &full()), retried.clone()] {
        let oom = only(&log);
        assert_eq!([&oom["request"], &oom["count"], &oom["frame"]], [&json!(2 * GIB), &json!(1), &json!("job.py:5")]);
        assert_eq!(report(&log).contains("`except` block"), log == retried);
    }
}

#[test]
fn the_process_that_has_the_reserve_is_the_job() {
    let says_own =
        |processes: &str, live: f64| report(&message(2.0, 0.5, processes, live, 0.25)).contains("the job itself");
    assert!(says_own("Process 7 has 39.25 GiB memory in use.", 33.0));
    // The card has room for both, so the job may be missing from the list.
    assert!(!says_own("Process 7 has 28.00 GiB memory in use.", 10.0));
}

#[test]
fn a_forward_pass_that_fills_the_card_is_not_fragmentation() {
    let diagnosis = |function: &str, live: f64| {
        let message = message(0.5, 0.25, "", live, 39.0 - live);
        only(format!("  File \"net.py\", line 3, in {function}\n{message}"))["diagnosis"].clone()
    };
    assert_eq!(diagnosis("forward", 36.5), "too_much_live");
    assert_eq!(diagnosis("forward", 30.0), "fragmentation");
    assert_eq!(diagnosis("main", 36.5), "fragmentation");
}

/// `frames` are a file under `site-packages`, a function and a line of source, outermost first.
fn failing_in(frames: &[(&str, &str, &str)], message: &str) -> String {
    let frame = |(file, function, code): &(&str, &str, &str)| {
        format!("  File \"/env/site-packages/{file}\", line 9, in {function}\n    {code}\n    ^^^^\n")
    };
    format!("Traceback (most recent call last):\n{}{message}\n", frames.iter().map(frame).collect::<String>())
}

#[test]
fn a_traceback_names_the_likely_cause() {
    let evaluation = ("transformers/trainer.py", "evaluation_loop", "");
    let loss = ("torch/nn/functional.py", "cross_entropy", "return torch._C._nn.cross_entropy_loss(");
    let load = ("torch/serialization.py", "load", "return _load(");
    for (frames, kind, fix) in [
        (vec![evaluation, ("transformers/u.py", "nested_concat", "")], "gathered_outputs", "eval_accumulation_steps"),
        (vec![("a/b.py", "validate", "seen = torch.cat([seen, out])")], "gathered_outputs", ".cpu()"),
        (
            vec![("transformers/trainer.py", "prediction_step", ""), ("a/b.py", "forward", "x = f(x)")],
            "activations",
            "eval_batch",
        ),
        (vec![("a/b.py", "forward", "loss = F.cross_entropy(x, y)"), loss], "logits", "chunks"),
        (vec![("a/b.py", "forward", "logits = logits.float()")], "logits", "chunks"),
        (vec![("a/b.py", "forward", "attn = attn.softmax(dim=-1)")], "attention_scores", "scaled_dot_product"),
        (vec![("transformers/m.py", "eager_attention_forward", "w = w + mask")], "attention_scores", "sdpa"),
        (vec![("torch/optim/adam.py", "_init_group", "state['m'] = torch.zeros_like(")], "optimizer_state", "8-bit"),
        (
            vec![("torch/optim/adam.py", "_multi_tensor_adam", "s = torch._foreach_sqrt(v)")],
            "optimizer_temporaries",
            "fused",
        ),
        (vec![load], "state_copy", "map_location"),
        (vec![("torch/nn/modules/module.py", "_apply", "p = fn(param)")], "weights", "bfloat16"),
    ] {
        let log = failing_in(&frames, &full());
        let cause = &only(&log)["causes"][0];
        assert_eq!([&cause["kind"], &cause["certainty"]], [kind, "likely"], "{log}");
        assert!(report(&log).lines().nth(2).is_some_and(|next| next.contains(fix)), "{log}");
    }
    let last_straw = message(0.03, 0.0, "", 39.0, 0.0);
    let crowded = message(2.0, 0.5, "", 14.0, 0.25);
    for (frames, message) in [
        (vec![loss], &last_straw),
        (vec![loss], &crowded),
        (vec![("a/data.py", "__getitem__", "return torch.load(path)"), load], &full()),
        (vec![("torch/optim/adam.py", "step", "loss = closure()"), ("a/b.py", "run", "z = z @ z.T")], &full()),
        (vec![("a/b.py", "forward", "attn_out = F.scaled_dot_product_attention(q, k, v)")], &full()),
        (vec![evaluation, ("a/b.py", "forward", "x = torch.cat([x, skip])")], &full()),
        (
            vec![("torch/optim/lbfgs.py", "step", ""), ("torch/nn/m.py", "_call_impl", ""), ("a/b.py", "forward", "")],
            &full(),
        ),
    ] {
        let log = failing_in(&frames, message);
        assert_eq!(only(&log)["causes"], json!([]), "{log}");
    }
}

#[test]
fn expandable_segments_come_with_a_warning_where_they_do_harm() {
    let fragmented = message(4.0, 1.0, "", 28.0, 10.0);
    let under = |file: &str| format!("  File \"{file}\", line 3, in run\n{fragmented}");
    for (log, word) in [
        (fragmented.replace("CUDA", "HIP"), "ROCm"),
        (under("/mnt/c/Users/me/job.py"), "WSL"),
        (message(4.0, 1.0, "this process has 17179869184.00 GiB memory in use.", 28.0, 10.0), "WSL"),
        (under("C:\\new\\job.py"), "Windows"),
        (under("/env/site-packages/torch/multiprocessing/reductions.py"), "pidfd_getfd"),
        (format!("Model loading took 3.00 GiB\n{}", under("job.py")), "sleep mode"),
    ] {
        assert!(report(&log).lines().any(|line| line.starts_with("Take care") && line.contains(word)), "{log}");
    }
    assert!(!report(&under("/mnt/data/job.py")).contains("Take care"));
}

#[test]
fn a_message_is_found_once_wherever_the_readers_window_ends() {
    for shift in [0, 30, 200, 8 << 10, (8 << 10) + 30, (8 << 10) + 200] {
        let lines = ((2 << 20) - shift) / 10;
        let oom = only("step 1234\n".repeat(lines) + &full() + &"\nstep 1234".repeat(9000));
        assert_eq!([&oom["line"], &oom["count"], &oom["allocated"]], [lines as u64 + 1, 1, 38 * GIB], "{shift}");
    }
}

#[test]
fn commands_that_replay_point_to_explain() {
    let desk = Desk::new();
    desk.write("job.out", full());
    for command in ["tune", "compare", "run"] {
        let output = desk.run(&format!("{command} job.out"));
        assert!(output.status == Some(1) && output.err.contains("vramscope explain"), "{}", output.err);
    }
}

#[test]
fn a_message_can_be_pasted_into_the_start_screen() {
    let desk = Desk::new();
    let mut terminal = Terminal::open(&desk, "");
    terminal.wait_for("Paste an OOM").send(&format!("\x1b[200~step 1\r{}\r\x1b[201~", full()));
    terminal.wait_for("too much is live").wait_for("card 40 GiB").wait_for("Next:");
}

#[test]
fn a_snapshot_from_where_they_do_harm_gets_another_setting_or_the_warning() {
    let desk = Desk::new();
    let mut pickle = Vec::new();
    let packed = std::fs::File::open(in_project("assets/mock-oom.pickle.gz")).unwrap();
    flate2::read::GzDecoder::new(packed).read_to_end(&mut pickle).unwrap();
    let string = |text: &str| [&[0x8c, text.len() as u8], text.as_bytes()].concat();
    for (key, value, word) in [
        ("torch", string("2.7.0+cu126"), None),
        ("torch", string("2.7.0+rocm6.3"), Some("ROCm")),
        ("wsl", b"K\x01".into(), Some("WSL")),
    ] {
        // One more item of the outermost dict, as `record` adds it.
        let extra = [string("vramscope"), b"}".into(), string(key), value, b"su.".into()].concat();
        desk.write("oom.pickle", [&pickle[..pickle.len() - 2], &extra].concat());
        let advised = if word.is_some() { "CONF=max_split_size_mb" } else { "CONF=expandable_segments" };
        assert!(desk.run("explain oom.pickle").succeeded().out.contains(advised));
        let tuned = desk.run("tune oom.pickle").succeeded().out;
        assert!(tuned.contains(advised), "{tuned}");
        assert_eq!(["ROCm", "WSL"].into_iter().find(|word| tuned.contains(word)), word, "{tuned}");
    }
}

#[test]
fn a_shared_page_is_its_snapshot() {
    let desk = Desk::new();
    let packed = std::fs::File::open(in_project("tests/data/mock-capacity-oom.pickle.gz")).unwrap();
    let mut pickle = Vec::new();
    flate2::read::GzDecoder::new(packed).read_to_end(&mut pickle).unwrap();
    desk.write("plain.pickle", &pickle);
    // PyTorch pads it with zeros, so that its base64 needs no `=`.
    pickle.resize(pickle.len() + 3 - pickle.len() % 3, 0);
    let files =
        json!([{"name": "snapshot.pickle", "base64": base64::engine::general_purpose::STANDARD.encode(pickle)}]);
    let page =
        format!("\n<!DOCTYPE html>\n<html><script type=\"module\">\nconst local_files = {files}\n</script></html>");
    desk.write("page.html", &page);
    let at_end = |file: &str| desk.run(&format!("explain {file} --format json")).json()["devices"][0]["final"].clone();
    assert!(at_end("page.html").is_object());
    assert_eq!(at_end("page.html"), at_end("plain.pickle"));

    desk.write("cut.html", &page[..page.len() / 2]);
    desk.write("empty.html", "<!DOCTYPE html><html></html>");
    desk.run("explain cut.html").refused("truncated");
    desk.run("explain empty.html").refused("holds no snapshot");
}

#[test]
fn a_job_that_linux_killed_ran_out_of_the_hosts_memory() {
    for kill in [
        "slurmstepd: error: Detected 1 oom_kill event in StepId=518.batch. Some of the step tasks have been OOM Killed.",
        "slurmstepd: error: Detected 3 oom-kill event(s) in step 282492.0 cgroup.",
        "[81.5] Memory cgroup out of memory: Killed process 4242 (python) total-vm:9000kB",
    ] {
        assert_eq!(only(kill)["diagnosis"], "host_memory", "{kill}");
        let text = report(&format!("{}\nretrying\n{kill}", full()));
        assert!(text.lines().next().unwrap().contains("Linux killed a process"), "{text}");
    }
}

#[test]
fn the_last_of_thousands_of_ooms_has_its_line() {
    let failure = |index: usize| {
        let message = message(1.0 + index as f64, 0.0, "", 39.0, 0.0);
        format!(
            "Traceback (most recent call last):\n  File \"job.py\", line {}, in run\n    step()\n{message}\n",
            index + 1
        )
    };
    let log: String = (0..2100).map(failure).collect();
    assert_eq!(ooms(&log).last().unwrap()["frame"], "job.py:2100");
}
