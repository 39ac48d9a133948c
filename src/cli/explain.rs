use anyhow::{Context, Result, anyhow};
use serde_json::json;

use super::input::{Allocators, Input, read};
use super::output::{Format, show, with_progress};
use crate::analysis::{Explanation, explain};
use crate::engine::budget_for;
use crate::report::{self, Passage, Tone};
use crate::workload::{Workload, choose_gpu};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    allocators: Allocators,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn main(Arguments { input, allocators, format }: &Arguments) -> Result<()> {
    let workloads = read(&input.file, input.options.limits())?;
    let chosen =
        choose_gpu(&workloads, input.options.gpu).map_err(|error| anyhow!(error)).with_context(|| input.name())?;
    let mut found = Vec::new();
    for (index, workload) in workloads.iter().enumerate() {
        if !workload.is_blank_recording() && (index == chosen || input.options.gpu.is_none()) {
            let subject = allocators.subjects(workload).swap_remove(0).under(workload, input.options.capacity);
            let budget = budget_for(workload, input.options.capacity);
            found.push((
                workload,
                with_progress(|progress| explain(workload, &subject, budget, progress))
                    .with_context(|| input.name())?,
            ));
        }
    }
    let json = || json!({"devices": found.iter().map(|(workload, found)| report::json::explanation(found, workload)).collect::<Vec<_>>()});
    Ok(show(*format, || text(&found, workloads[chosen].gpu(), &input.name()), json)?)
}

/// The GPU that matters comes first, and in full. Of the others, only one that ran out of memory too does.
fn text(found: &[(&Workload, Explanation)], first: u32, file: &str) -> Vec<Passage> {
    let file = shlex::try_quote(if file == "-" { "FILE" } else { file }).unwrap_or_default();
    let mut found: Vec<_> = found.iter().collect();
    found.sort_by_key(|(workload, found)| (workload.gpu() != first, found.ooms.is_empty()));
    let sections = found.iter().map(|(workload, explanation)| {
        let gpu = workload.gpu();
        let name = if found.len() > 1 { format!("{file} --gpu {gpu}") } else { file.to_string() };
        let mut passages = report::explanation(explanation, workload, &name);
        if gpu != first && explanation.ooms.is_empty() {
            passages = vec![Tone::Plain.says(format!("{} For more, add --gpu {gpu}.", passages[0].text))];
        }
        if found.len() > 1 || gpu != 0 {
            passages[0].text.insert_str(0, &format!("GPU {gpu}: "));
        }
        passages
    });
    let passages = sections.collect::<Vec<_>>().join(&Passage::blank());
    if passages.is_empty() { vec![Tone::Warning.says(report::BLANK_SNAPSHOT)] } else { passages }
}
