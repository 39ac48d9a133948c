//! `vramscope compare`: the same requests on several allocators. Several workloads give one scorecard.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};

use super::input::Input;
use super::output::{Format, show, with_progress};
use super::report_stop;
use crate::analysis::{Comparison, compare, scorecard};
use crate::engine::{self, Placer, Setup, SetupChoices};
use crate::format::{ALL_WORKLOADS, WORKLOADS};
use crate::report::{self, json};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub input: Input,
    /// More workloads, for one scorecard of them all. The name `workloads` stands for the built-in ones
    #[arg(value_name = "FILE")]
    more: Vec<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

struct Compared {
    name: String,
    setup: Setup,
    found: Comparison,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let mut all = Vec::new();
    for (name, setup) in setups(arguments)? {
        let found = with_progress(|progress| compare(&setup, progress)).with_context(|| name.clone())?;
        all.push(Compared { name, setup, found });
    }
    let mut status = ExitCode::SUCCESS;
    match &all[..] {
        [Compared { setup, found, .. }] => {
            let workload = &setup.workload;
            show(arguments.format, || report::comparison(found, workload), || json::comparison(found, workload))?;
        }
        _ => status = show_scorecard(&all, arguments.format)?,
    }
    for Compared { name, found, .. } in &all {
        for replay in found.results.iter().map(|result| &result.replay) {
            if let Some(stop) = &replay.stop {
                status = report_stop(name, &replay.allocator, stop, status);
            }
        }
    }
    Ok(status)
}

fn files(Arguments { input, more, .. }: &Arguments) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for file in [&input.file].into_iter().chain(more) {
        if file.as_os_str() == ALL_WORKLOADS && !file.is_file() {
            files.extend(WORKLOADS.iter().map(|(name, _)| PathBuf::from(name)));
        } else {
            files.push(file.clone());
        }
    }
    files
}

/// Each with its file's name. Unless allocators are named, several files all run on every one that any of them has.
fn setups(arguments: &Arguments) -> Result<Vec<(String, Setup)>> {
    let flags = &arguments.input.flags;
    let mut setups = Vec::new();
    for file in files(arguments) {
        let name = file.display().to_string();
        let gpus = with_progress(|progress| engine::open(&file, flags.limits(), progress))?;
        let setup = Setup::new(&gpus, &flags.choices().afresh()).and_then(|setup| setup.without_gaps());
        setups.push((name.clone(), setup.context(name)?));
    }
    if setups.len() == 1 || !flags.choices().placers.is_empty() {
        return Ok(setups);
    }
    let mut placers = Vec::new();
    for (name, setup) in &setups {
        let own = setup.specs().with_context(|| name.clone())?.into_iter().filter(|spec| spec.command().is_none());
        for placer in own.map(Placer::Allocator) {
            if !placers.contains(&placer) {
                placers.push(placer);
            }
        }
    }
    for (_, setup) in &mut setups {
        *setup = Setup::on(setup.workload.clone(), SetupChoices { placers: placers.clone(), ..setup.choices.clone() })?;
    }
    Ok(setups)
}

fn show_scorecard(all: &[Compared], format: Format) -> Result<ExitCode> {
    let found: Vec<_> = all.iter().map(|compared| (&compared.setup, &compared.found)).collect();
    let scores = with_progress(|progress| scorecard(&found, progress))?;
    let names: Vec<String> = all.iter().map(|compared| compared.name.clone()).collect();
    let workloads = all.iter().map(|Compared { name, setup, found }| json::WorkloadJson {
        file: name,
        comparison: json::comparison(found, &setup.workload),
    });
    show(format, || report::scorecard(&scores, &names), || json::scorecard(&scores, workloads.collect()))?;
    let mut status = ExitCode::SUCCESS;
    for score in &scores {
        for (name, late) in names.iter().zip(&score.late_stops) {
            if let Some(late) = late {
                let run = format!("{name} with --capacity {}", late.capacity);
                status = report_stop(&run, score.allocator(), &late.stop, status);
            }
        }
    }
    Ok(status)
}
