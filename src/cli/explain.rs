//! `vramscope explain`: the totals and the verdict, for each GPU of a file.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::input::Input;
use super::output::{Format, show, with_progress};
use crate::analysis::{Explanation, explain};
use crate::engine::Setup;
use crate::report::json::Devices;
use crate::report::{self, Commands, Passage, Tone};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub input: Input,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

struct Explained {
    setup: Setup,
    found: Explanation,
    commands: Commands,
}

pub fn main(Arguments { input, format }: &Arguments) -> Result<()> {
    let gpus = input.read()?;
    let choices = input.flags.choices();
    let main_setup = Setup::new(&gpus, &choices).with_context(|| input.name())?;
    input.warn_of_other_allocators("explain", &main_setup);

    let mut devices = Vec::new();
    for index in choices.candidates(&gpus) {
        if gpus[index].evidence.is_blank() {
            continue;
        }
        let setup = Setup::new(&gpus, &choices.picking(&gpus, index))?.only(0);
        let found = with_progress(|progress| explain(&setup, progress)).with_context(|| input.name())?;
        devices.push(Explained { commands: Commands::new(&input.file, &setup), setup, found });
    }
    Ok(show(*format, || text(&devices, &main_setup), || json(&devices))?)
}

fn json(devices: &[Explained]) -> Devices<'_> {
    let devices =
        devices.iter().map(|device| report::json::explanation(&device.found, &device.setup.workload, &device.commands));
    Devices { devices: devices.collect() }
}

/// The GPU that matters comes first, and in full. Of the others, only one that ran out of memory too does.
fn text(devices: &[Explained], main: &Setup) -> Vec<Passage> {
    if devices.is_empty() {
        return vec![Tone::Warning.says(report::BLANK_SNAPSHOT)];
    }
    let is_main = |setup: &Setup| Arc::ptr_eq(&setup.workload, &main.workload);
    let mut ordered: Vec<&Explained> = devices.iter().collect();
    ordered.sort_by_key(|device| (!is_main(&device.setup), device.found.verdicts.is_empty()));
    let mut sections = Vec::new();
    for Explained { setup, found, commands } in ordered {
        let evidence = &setup.workload.evidence;
        let mut passages = report::explanation(found, &setup.workload, commands);
        let mut owner = report::capitalised(&evidence.owner());
        if let Some(dump) = setup.choices.dump {
            owner += &format!(" (--dump {dump})");
        } else if !is_main(setup) && found.verdicts.is_empty() {
            passages = vec![Tone::Plain.says(format!("{} For more, add --gpu {}.", passages[0].text, evidence.gpu()))];
        }
        if devices.len() > 1 || owner != "GPU 0" {
            passages[0].text.insert_str(0, &format!("{owner}: "));
        }
        sections.push(passages);
    }
    report::spaced(sections)
}
