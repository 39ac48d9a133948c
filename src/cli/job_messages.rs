//! What `record`, `dry-run` and `fit` say of a job that they run, apart from any report on it.

use std::path::{Path, PathBuf};

use super::output::remark;
use crate::base::{Bytes, count_of, shorten};
use crate::dry_run::{RunProgress, SideEffects};
use crate::record::RecordOutcome;
use crate::report::{self, Paragraph, Tone};
use crate::sandbox::Protection;

pub fn timed_out(outcome: &RecordOutcome, seconds: u64) -> String {
    let cause = if outcome.started == 0 {
        "No process had yet used a GPU through PyTorch"
    } else {
        "An iteration is an optimizer step or, if there is no optimizer, a backward pass or a module call"
    };
    format!("no iteration ended for {seconds} s, so the program was stopped. {cause}. --time-limit allows longer")
}

pub fn kept_earlier(path: &Path) -> Paragraph {
    Tone::Warning.says(format!("vramscope: an earlier file had an OOM, so it is kept as {}.", path.display()))
}

fn warn(text: String) -> Paragraph {
    Tone::Warning.says(format!("vramscope: {text}"))
}

pub fn hook_failures(outcome: &RecordOutcome) -> Vec<Paragraph> {
    outcome
        .failures
        .iter()
        .map(|failure| warn(format!("the hook failed, and the program went on: {failure}")))
        .collect()
}

pub fn warnings(outcome: &RecordOutcome) -> Vec<Paragraph> {
    let mut paragraphs = hook_failures(outcome);
    paragraphs.extend(outcome.kept.iter().map(|path| kept_earlier(path)));
    if outcome.lacks_an_oom {
        paragraphs.push(warn(
            "the job was killed before its last OOM was saved, so the files end with an earlier one.".into(),
        ));
    }
    if !outcome.live.is_empty() {
        let files: Vec<String> = outcome.live.iter().take(4).map(|path| path.display().to_string()).collect();
        let more = if outcome.live.len() > files.len() { " and others" } else { "" };
        paragraphs.push(Tone::Heading.says(format!("vramscope: the run is in {}{more}", files.join(", "))));
    } else if outcome.written.is_empty() {
        let reason = match outcome {
            RecordOutcome { loaded: false, .. } => {
                "the hook never loaded. It comes in through PYTHONPATH, which python -I, -E and -S ignore, and which a wrapper, \
                 sudo or a container can replace. Run vramscope inside those"
            }
            _ if !outcome.failures.is_empty() => "see above",
            RecordOutcome { nested: true, .. } => {
                "the program runs another `vramscope record`, and that one does the recording"
            }
            RecordOutcome { started: 0, .. } => "no process used a GPU through PyTorch",
            _ => {
                "no process allocated on a GPU, or it was killed before it could save. SIGTERM, SIGKILL and os._exit leave no snapshot"
            }
        };
        paragraphs.push(warn(format!("nothing was recorded: {reason}.")));
    } else if let Some(silent @ 1..) = outcome.started.checked_sub(outcome.written.len()) {
        let processes = count_of(silent, "other process");
        paragraphs
            .push(warn(format!("{processes} left no snapshot, as happens when a launcher stops them with SIGTERM.")));
    }
    paragraphs
}

/// A line of its own each time, since the program writes to the same terminal.
pub fn tell(progress: RunProgress) {
    remark(&[Tone::Dim.says(match progress {
        RunProgress::Running { elapsed, iterations, host_memory, is_saving } => format!(
            "vramscope: {} s, {}, {} of host memory{}",
            elapsed.as_secs(),
            count_of(iterations as usize, "iteration"),
            Bytes(host_memory),
            if is_saving { "; saving the trace" } else { "" }
        ),
        RunProgress::OtherGuess => {
            "vramscope: the program read values that were guessed. It is run again with others, to see whether they matter.".into()
        }
    })]);
}

pub fn side_effects(effects: &SideEffects) -> Vec<Paragraph> {
    let mut paragraphs = file_effects(effects.protection, &effects.written);
    if !effects.hosts.is_empty() {
        let hosts = effects.hosts.join(", ");
        paragraphs.push(Tone::Dim.says(format!("It had no network, and looked for {}.", shorten(&hosts, 200))));
    }
    paragraphs
}

pub fn file_effects(protection: Option<Protection>, written: &[PathBuf]) -> Vec<Paragraph> {
    Vec::from_iter(match protection {
        Some(Protection::Overlays) => report::discarded(written),
        Some(Protection::ReadOnly | Protection::Landlock) => Some(
            Tone::Dim.says("This machine allows no overlays, so the program's writes were refused, not thrown away."),
        ),
        None => None,
    })
}
