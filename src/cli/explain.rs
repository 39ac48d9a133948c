//! `vramscope explain`: the totals and the verdict, for each GPU of a file.

use anyhow::{Context, Result};

use super::input::Input;
use super::output::{Format, show, with_progress};
use crate::analysis::{Explanation, explain};
use crate::engine::{Choices, Setup};
use crate::report::json::Devices;
use crate::report::{self, Commands, Passage, Tone};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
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
    for workload in &gpus {
        let gpu = workload.evidence.gpu();
        if workload.evidence.is_blank() || choices.gpu.is_some_and(|asked| asked != gpu) {
            continue;
        }
        let setup = Setup::new(&gpus, &Choices { gpu: Some(gpu), ..choices.clone() })?.only(0);
        let found = with_progress(|progress| explain(&setup, progress)).with_context(|| input.name())?;
        devices.push(Explained { commands: Commands::new(&input.file, &setup), setup, found });
    }
    Ok(show(*format, || text(&devices, main_setup.workload.evidence.gpu()), || json(&devices))?)
}

fn json(devices: &[Explained]) -> Devices<'_> {
    let devices =
        devices.iter().map(|device| report::json::explanation(&device.found, &device.setup.workload, &device.commands));
    Devices { devices: devices.collect() }
}

/// The GPU that matters comes first, and in full. Of the others, only one that ran out of memory too does.
fn text(devices: &[Explained], main_gpu: u32) -> Vec<Passage> {
    if devices.is_empty() {
        return vec![Tone::Warning.says(report::BLANK_SNAPSHOT)];
    }
    let mut ordered: Vec<&Explained> = devices.iter().collect();
    ordered.sort_by_key(|device| (device.setup.workload.evidence.gpu() != main_gpu, device.found.verdicts.is_empty()));
    let mut sections = Vec::new();
    for Explained { setup, found, commands } in ordered {
        let gpu = setup.workload.evidence.gpu();
        let mut passages = report::explanation(found, &setup.workload, commands);
        if gpu != main_gpu && found.verdicts.is_empty() {
            passages = vec![Tone::Plain.says(format!("{} For more, add --gpu {gpu}.", passages[0].text))];
        }
        if devices.len() > 1 || gpu != 0 {
            passages[0].text.insert_str(0, &format!("GPU {gpu}: "));
        }
        sections.push(passages);
    }
    report::spaced(sections)
}
