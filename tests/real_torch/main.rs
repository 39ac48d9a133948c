//! Real PyTorch on the stand-in for CUDA. `cargo test` skips these, and `.ci/run` installs PyTorch for them:
//!
//!     TORCH_PYTHON=venv/bin/python cargo test --test real_torch -- --ignored
#![cfg(target_os = "linux")]

#[path = "../common/mod.rs"]
mod common;

/// Each test of the file is skipped unless it is asked for.
macro_rules! with_pytorch {
    ($($test:item)*) => {$(
        #[test]
        #[ignore = "needs real PyTorch: set TORCH_PYTHON, and add `-- --ignored`"]
        $test
    )*};
}

mod accuracy;
mod causes;
mod dry_run;
mod edits;
mod interface;
mod recording;

use common::{Desk, Output, in_project};
use serde_json::Value;

const MIB: u64 = 1 << 20;

fn python() -> String {
    let python = std::env::var("TORCH_PYTHON").expect("TORCH_PYTHON names a Python with a CUDA build of PyTorch");
    std::path::absolute(python).unwrap().display().to_string()
}

fn desk() -> Desk {
    let desk = Desk::new().with("OMP_NUM_THREADS", "1");
    for entry in in_project("tests/real_torch/programs").read_dir().unwrap().flatten() {
        std::fs::copy(entry.path(), desk.folder.path().join(entry.file_name())).unwrap();
    }
    desk
}

/// `program` is what follows `python`.
fn dry_run(desk: &Desk, flags: &str, program: &str) -> Output {
    let card = if flags.contains("--card") { "" } else { "--card a100-40gb" };
    desk.run(&format!("dry-run {card} {flags} --format json -- {} {program}", python()))
}

/// Its first line is the program's second.
fn dry_run_of(flags: &str, source: &str) -> Output {
    let desk = desk();
    desk.write("job.py", format!("import torch; from torch import nn\n{source}"));
    dry_run(&desk, flags, "job.py")
}

/// Each as its kind and its line, such as `guess job.py:3`.
fn doubts(report: &Value) -> Vec<String> {
    let worded = |doubt: &Value| {
        let line = doubt["frame"].as_str().and_then(|frame| frame.rsplit('/').next()).unwrap_or_default();
        format!("{} {line}", doubt["kind"].as_str().unwrap()).trim().to_owned()
    };
    report["doubts"].as_array().unwrap().iter().map(worded).collect()
}

fn peak(report: &Value, key: &str) -> u64 {
    report["devices"][0]["peak"][key].as_u64().unwrap()
}
