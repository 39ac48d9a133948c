//! `vramscope diff`: what changed between two runs' peaks.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};

use super::CHECK_FAILED;
use super::input::SetupFlags;
use super::output::{Format, remark, show, with_progress};
use crate::analysis::{ByteChange, ComparedRun, Difference, Peak, peak};
use crate::base::{Bytes, parse_size};
use crate::engine::{self, Setup};
use crate::job::Job;
use crate::report::{self, Tone, json};

#[derive(clap::Args)]
pub struct Arguments {
    /// The run before the change
    pub before: PathBuf,
    /// The run after it
    pub after: PathBuf,
    /// Exit with 3 if the peak requested has risen by more than this
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    fail_above: Option<u64>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    flags: SetupFlags,
}

fn read(file: &Path, flags: &SetupFlags, usual_gpu: Option<u32>) -> Result<(Setup, Peak)> {
    let name = || file.display().to_string();
    let gpus = with_progress(|progress| engine::open(file, flags.limits(), progress))?;
    let setup = Setup::new(&gpus, &flags.choices().afresh().with_program_first().preferring(usual_gpu, &gpus))
        .with_context(name)?;
    let peak = with_progress(|progress| peak(&setup, &Job::of(&setup.workload), progress)).with_context(name)?;
    Ok((setup, peak))
}

pub fn main(Arguments { before, after, fail_above, format, flags }: &Arguments) -> Result<ExitCode> {
    let later_file = after;
    let (after, new) = read(after, flags, None)?;
    let (before, old) = read(before, flags, Some(after.workload.evidence.gpu()))?;
    flags.warn_of_other_allocators("diff", later_file, &after);
    let (before, after) = (&*before.workload, &*after.workload);
    let found = Difference::between(
        ComparedRun { breakdown: &old.moment.breakdown, stacks: &before.stacks },
        ComparedRun { breakdown: &new.moment.breakdown, stacks: &after.stacks },
    );
    let requested = ByteChange { before: old.requested, after: new.requested };
    let reserved = ByteChange { before: old.reserved, after: new.reserved };
    show(
        *format,
        || report::difference(&found, requested, reserved, [old.moment.phase, new.moment.phase], before, after),
        || json::difference(&found, requested, reserved, before, after),
    )?;
    let rise = new.requested.saturating_sub(old.requested);
    let Some(most) = fail_above.filter(|&most| rise > most) else { return Ok(ExitCode::SUCCESS) };
    remark(&[Tone::Bad.says(format!(
        "The peak requested has risen by {}, which is over {}.",
        Bytes(rise),
        Bytes(most)
    ))]);
    Ok(CHECK_FAILED.into())
}
