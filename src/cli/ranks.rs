//! `vramscope explain` on several files or a folder: the ranks of one job.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use rayon::prelude::*;
use serde_json::Value;

use super::input::SetupFlags;
use super::output::{ReportFormat, with_progress};
use crate::analysis::{Explanation, RankRow, explain};
use crate::base::Progress;
use crate::engine::{self, Setup};
use crate::format::SourceFiles;
use crate::ranks::{Ranks, ranks};
use crate::report::{self, Commands, Paragraph, Tone, json};

pub fn main(paths: &[PathBuf], flags: &SetupFlags, format: ReportFormat, with_source: bool) -> Result<()> {
    flags.ensure_none()?;
    let found = with_progress(|progress| ranks(paths, None, flags.limits(), progress))?;
    let Some(lead) = found.lead() else {
        bail!(report::no_recording(&found, &paths[0]));
    };
    let json = || {
        let devices = found.rows.par_iter().map(|row| device(row, flags)).collect::<Result<Vec<Value>>>()?;
        Ok(json::ranks(&found, devices))
    };
    let pictures = || explained(lead, flags).and_then(|(setup, found)| super::explain::pictures(&setup, &found, None));
    format.show(&report::rank_name(lead), || text(&found, lead, flags, format, with_source), json, pictures)
}

/// Its file is read again, since the traces of all the ranks would not fit in memory together.
fn explained(row: &RankRow, flags: &SetupFlags) -> Result<(Setup, Explanation)> {
    let progress = Progress::default();
    let name = || row.file.display().to_string();
    let setup = Setup::new(&engine::open(&row.file, flags.limits(), &progress)?, &row.choices).with_context(name)?;
    let found = explain(&setup, &progress).with_context(name)?;
    Ok((setup, found))
}

fn text(
    found: &Ranks,
    lead: &RankRow,
    flags: &SetupFlags,
    format: ReportFormat,
    with_source: bool,
) -> Result<Vec<Paragraph>> {
    let (setup, explanation) = explained(lead, flags)?;
    let commands = Commands::new(format.name_of(&lead.file), &setup);
    let mut detail = report::summary(&explanation, &setup.workload, &commands);
    if with_source {
        detail = report::with_source(detail, &SourceFiles::of(&setup.workload), &setup.workload);
    }
    detail.insert(0, Tone::Heading.says(format!("On {}, GPU {}:", report::rank_name(lead), lead.gpu)));
    detail.push(Tone::Dim.says(format!("For all of its report: `{}`", commands.line("explain"))));
    Ok(report::spaced([report::ranks_lead(found), report::ranks_table(found), detail, report::skipped_files(found)]))
}

fn device(row: &RankRow, flags: &SetupFlags) -> Result<Value> {
    let (setup, found) = explained(row, flags)?;
    let commands = Commands::new(&row.file, &setup);
    Ok(json::rank(row, json::explanation(&found, None, &setup.workload, &commands))?)
}
