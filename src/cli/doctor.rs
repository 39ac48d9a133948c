//! `vramscope doctor`: finds the GPU, and tests the CUDA device against the simulated one.

use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use serde::Serialize;

use super::CHECK_FAILED;
use super::output::{Format, show};
use crate::base::{Bytes, Progress};
use crate::device::{Cuda, to_bytes};
use crate::engine::{GpuMirror, Setup, reader};
use crate::format::Limits;
use crate::report::{Paragraph, Tone, step_name};

const SCENARIO: &[u8] = include_bytes!("../../assets/doctor.ron");
const ADVICE: &str = "Use --device sim, and report this with the card and the driver";

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Default, Serialize)]
struct Findings {
    checks: Vec<Finding>,
}

#[derive(Serialize)]
struct Finding {
    check: String,
    ok: bool,
    detail: String,
}

impl Findings {
    fn add(&mut self, check: impl ToString, result: Result<String>) {
        let ok = result.is_ok();
        let detail = result.unwrap_or_else(|error| format!("{error:#}"));
        self.checks.push(Finding { check: check.to_string(), ok, detail });
    }

    fn are_all_ok(&self) -> bool {
        self.checks.iter().all(|finding| finding.ok)
    }
}

impl Finding {
    fn line(&self) -> Paragraph {
        let Self { check, ok, detail } = self;
        if *ok {
            Tone::Good.says(format!("ok    {check}: {detail}"))
        } else {
            Tone::Bad.says(format!("FAIL  {check}: {detail}"))
        }
    }
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let mut findings = Findings::default();
    match Cuda::open() {
        Ok(mut cuda) => examine(&mut cuda, &mut findings)?,
        Err(error) => findings.add("GPU", Err(anyhow!("{error}. Everything works without one, on --device sim"))),
    }
    show(arguments.format, || findings.checks.iter().map(Finding::line).collect(), || &findings)?;
    Ok(if findings.are_all_ok() { ExitCode::SUCCESS } else { CHECK_FAILED.into() })
}

fn examine(cuda: &mut Cuda, findings: &mut Findings) -> Result<()> {
    let card = cuda.card();
    findings.add("GPU", Ok(format!("{}, {}, driver for CUDA {}", card.name, Bytes(card.total), card.driver)));
    let read = reader(Limits::default(), &Progress::default()).read_bytes(SCENARIO);
    let setup = Setup::as_written(read.map_err(|fault| anyhow!(fault.message))?.workloads.swap_remove(0));
    let lanes: Vec<Setup> = (0..setup.placers.len()).map(|lane| setup.only(lane)).collect();
    for lane in &lanes {
        findings.add(lane.first(), agree(cuda, lane));
    }
    if findings.are_all_ok() {
        // Only now, since the driver keeps memory of its own for the kernels and streams that it has met.
        findings.add("free memory", comes_back(cuda, &lanes));
    }
    Ok(())
}

/// Runs every step on both devices. The card is read at the simulator's offsets, so equal bytes mean equal placements.
fn agree(cuda: &mut Cuda, lane: &Setup) -> Result<String> {
    let workload = &lane.workload;
    let mut mirror = GpuMirror::new(cuda, lane)?;
    let mut kernels = Vec::new();
    for index in 0..workload.steps.len() {
        let step = format!("step {} ({})", index + 1, step_name(workload, index));
        let measured = mirror.step().map_err(|error| anyhow!("at {step}, {error}"))?.swap_remove(0);
        let sim = &mirror.sims()[0];
        ensure!(sim.failure.is_none(), "{step} did not succeed. {ADVICE}");
        let bits = |values: Vec<Option<f32>>| to_bytes(&values.into_iter().flatten().collect::<Vec<_>>());
        let simulated = sim.effect.as_ref().and_then(|effect| effect.values.clone());
        let reads_agree = measured.known_values(sim).map(bits) == simulated.map(bits);
        ensure!(
            reads_agree && mirror.holds_same_bytes()?,
            "after {step} the GPU's bytes differ from the simulator's. {ADVICE}"
        );
        kernels.extend(measured.milliseconds.into_iter().flatten());
    }
    Ok(format!(
        "the same bytes in the same places after each of {} steps; {} kernels took {:.3} ms",
        workload.steps.len(),
        kernels.len(),
        kernels.iter().sum::<f32>()
    ))
}

fn comes_back(cuda: &mut Cuda, lanes: &[Setup]) -> Result<String> {
    cuda.clear()?;
    let before = cuda.free_memory()?;
    for lane in lanes {
        agree(cuda, lane)?;
    }
    cuda.clear()?;
    let lost = before.saturating_sub(cuda.free_memory()?);
    ensure!(
        lost == 0,
        "{} did not come back. Another job on the card can cause that, so try again when it is idle",
        Bytes(lost)
    );
    Ok(format!("{} before and after", Bytes(before)))
}
