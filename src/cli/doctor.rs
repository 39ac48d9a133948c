use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use serde_json::json;

use super::CHECK_FAILED;
use super::output::{Format, show};
use crate::alloc::Spec;
use crate::base::{Bytes, Progress};
use crate::device::{Cuda, to_bytes};
use crate::engine::{Mirror, Subject, budget_for};
use crate::format::{Limits, Reader};
use crate::report::{Tone, step_name};
use crate::workload::Workload;

const SCENARIO: &[u8] = include_bytes!("../../assets/doctor.ron");
const ADVICE: &str = "Use --device sim, and report this with the card and the driver";

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let mut findings: Vec<(String, Result<String>)> = Vec::new();
    match Cuda::open() {
        Ok(mut cuda) => examine(&mut cuda, &mut findings)?,
        Err(error) => {
            findings.push(("GPU".into(), Err(anyhow!("{error}. Everything works without one, on --device sim"))))
        }
    }
    let detail = |result: &Result<String>| result.as_ref().map_or_else(|error| format!("{error:#}"), String::clone);
    let line = |(check, result): &(String, Result<String>)| match result {
        Ok(_) => Tone::Good.says(format!("ok    {check}: {}", detail(result))),
        Err(_) => Tone::Bad.says(format!("FAIL  {check}: {}", detail(result))),
    };
    let rows =
        findings.iter().map(|(check, result)| json!({"check": check, "ok": result.is_ok(), "detail": detail(result)}));
    show(arguments.format, || findings.iter().map(line).collect(), || json!({"checks": rows.collect::<Vec<_>>()}))?;
    Ok(if findings.iter().all(|(_, result)| result.is_ok()) { ExitCode::SUCCESS } else { CHECK_FAILED.into() })
}

fn examine(cuda: &mut Cuda, findings: &mut Vec<(String, Result<String>)>) -> Result<()> {
    let card = cuda.card();
    findings.push(("GPU".into(), Ok(format!("{}, {}, driver for CUDA {}", card.name, Bytes(card.total), card.driver))));
    let reader = Reader { limits: Limits::default(), progress: &Progress::default(), check_spec: Spec::check };
    let workload = Arc::new(reader.read_bytes(SCENARIO).map_err(|fault| anyhow!(fault.message))?.swap_remove(0));
    let subjects = Subject::choose(&workload, &[]);
    for subject in &subjects {
        findings.push((subject.to_string(), agree(cuda, &workload, subject)));
    }
    if findings.iter().all(|(_, result)| result.is_ok()) {
        // Only now, since the driver keeps memory of its own for the kernels and streams that it has met.
        findings.push(("free memory".into(), comes_back(cuda, &workload, &subjects)));
    }
    Ok(())
}

/// Runs every step on both devices. The card is read at the simulator's offsets, so equal bytes mean equal placements.
fn agree(cuda: &mut Cuda, workload: &Arc<Workload>, subject: &Subject) -> Result<String> {
    let mut mirror = Mirror::new(cuda, workload.clone(), std::slice::from_ref(subject), budget_for(workload, None))?;
    let mut kernels = Vec::new();
    for index in 0..workload.steps.len() {
        let step = format!("step {} ({})", index + 1, step_name(workload, index));
        let measured = mirror.step().map_err(|error| anyhow!("at {step}, {error}"))?.swap_remove(0);
        let machine = &mirror.machines()[0];
        ensure!(machine.failure.is_none(), "{step} did not succeed. {ADVICE}");
        let simulated = machine.effect.as_ref().and_then(|effect| effect.values.as_deref());
        let reads_agree = measured.values.as_deref().map(to_bytes) == simulated.map(to_bytes);
        ensure!(
            reads_agree && mirror.holds_same_bytes()?,
            "after {step} the GPU's bytes differ from the simulator's. {ADVICE}"
        );
        kernels.extend(measured.milliseconds);
    }
    Ok(format!(
        "the same bytes in the same places after each of {} steps; {} kernels took {:.3} ms",
        workload.steps.len(),
        kernels.len(),
        kernels.iter().sum::<f32>()
    ))
}

fn comes_back(cuda: &mut Cuda, workload: &Arc<Workload>, subjects: &[Subject]) -> Result<String> {
    cuda.clear()?;
    let before = cuda.free_memory()?;
    subjects.iter().try_for_each(|subject| agree(cuda, workload, subject).map(drop))?;
    cuda.clear()?;
    let lost = before.saturating_sub(cuda.free_memory()?);
    ensure!(
        lost == 0,
        "{} did not come back. Another job on the card can cause that, so try again when it is idle",
        Bytes(lost)
    );
    Ok(format!("{} before and after", Bytes(before)))
}
