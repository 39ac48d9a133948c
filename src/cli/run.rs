//! `vramscope run`: every step of a scenario, as it happens.

use std::io;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};

use super::CHECK_FAILED;
use super::input::Input;
use super::output::{Printer, remark};
use crate::analysis::{Oom, Verdict};
use crate::base::{Bytes, count_of};
use crate::device::Cuda;
use crate::engine::{DeviceChoice, ExpectCheck, GpuMeasurement, GpuMirror, Placer, Setup, Simulator, checks};
use crate::job::Job;
use crate::report::{self, Paragraph, Tone};
use crate::workload::{MarkKind, Workload};

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum RunFormat {
    #[default]
    Text,
    /// One array
    Json,
    /// One object to a line
    Jsonl,
}

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub input: Input,
    #[arg(long, value_enum, default_value_t)]
    device: DeviceChoice,
    #[arg(long, value_enum, default_value_t)]
    format: RunFormat,
    /// Check the heap's invariants after every step
    #[arg(long)]
    verify: bool,
}

/// After this many OOMs, a verdict no longer walks the heap for culprits.
const DETAILED_OOMS: usize = 100;

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let setup = arguments.input.setup()?;
    let name = arguments.input.name();
    let workload = &*setup.workload;
    let mut sims = Vec::new();
    for placer in &setup.placers {
        sims.push(setup.start(placer).with_context(|| name.clone())?);
    }
    if !workload.evidence.is_recorded() || workload.evidence.dry_run().is_some() {
        remark(&workload.warnings.iter().map(|text| Tone::Warning.says(format!("{name}: {text}"))).collect::<Vec<_>>());
    }
    let mut cuda = take_card(arguments.device, &setup)?;
    let device = cuda.as_ref().map_or("sim".into(), |cuda| cuda.card().name.clone());
    let mut mirror = cuda.as_mut().map(|cuda| GpuMirror::new(cuda, &setup)).transpose()?;

    let mut printer = StepPrinter::new(arguments.format, workload);
    printer.begin(&setup, &device)?;
    let mut failures = Vec::new();
    let mut passed = 0;
    for index in 0..workload.steps.len() {
        let measured = match &mut mirror {
            Some(mirror) => mirror.step().with_context(|| format!("the GPU failed at step {}", index + 1))?,
            None => Vec::new(),
        };
        printer.announce(index)?;
        for (lane, (sim, placer)) in sims.iter_mut().zip(&setup.placers).enumerate() {
            sim.step(&workload.steps);
            if let Some(measured) = measured.get(lane) {
                measured.overlay(sim);
            }
            let checks = checks(workload, placer, sim);
            printer.print(sim, placer, &checks, measured.get(lane))?;

            let mut fail = |what: String| {
                failures.push(Tone::Bad.says(format!("{name}: after step {} on {placer}: {what}", index + 1)))
            };
            for check in &checks {
                if check.holds() {
                    passed += 1;
                } else {
                    fail(report::failed_check(check));
                }
            }
            if arguments.verify
                && let Err(broken) = sim.verify()
            {
                fail(broken);
            }
        }
        if sims.iter().any(|sim| sim.halt().is_some()) {
            break;
        }
    }
    let mut halted = sims.iter().filter_map(|sim| Some((sim, sim.stop()?))).peekable();
    printer.end(halted.peek().is_none(), passed, failures.len())?;
    let mut status = if failures.is_empty() { ExitCode::SUCCESS } else { CHECK_FAILED.into() };
    remark(&failures);
    for (sim, stop) in halted {
        status = super::report_stop(&name, &sim.spec.to_string(), &stop, status);
    }
    Ok(status)
}

pub fn take_card(choice: DeviceChoice, setup: &Setup) -> Result<Option<Cuda>> {
    match choice.open(setup) {
        Ok(cuda) => return Ok(Some(cuda)),
        Err(why) if choice == DeviceChoice::Cuda => {
            bail!("cannot use a GPU: {why}. Use --device sim, which needs none")
        }
        Err(why) if why.is_worth_telling() => remark(&[Tone::Dim.says(format!("Using the simulator: {why}."))]),
        Err(_) => {}
    }
    Ok(None)
}

struct StepPrinter<'a> {
    out: Printer<io::Stdout>,
    format: RunFormat,
    workload: &'a Workload,
    ooms: usize,
    job: Job,
    has_printed_a_step: bool,
}

impl<'a> StepPrinter<'a> {
    fn new(format: RunFormat, workload: &'a Workload) -> Self {
        Self {
            out: Printer::new(io::stdout()),
            format,
            workload,
            ooms: 0,
            job: Job::of(workload),
            has_printed_a_step: false,
        }
    }

    fn begin(&mut self, setup: &Setup, device: &str) -> io::Result<()> {
        if self.format != RunFormat::Text {
            return Ok(());
        }
        let capacity = setup.budget.capacity.map_or("no limit".into(), |capacity| Bytes(capacity).to_string());
        let allocators = count_of(setup.placers.len(), "allocator");
        self.out
            .print(0, &[Tone::Heading.says(format!("{}: {allocators} on {device}, {capacity}", self.workload.title))])
    }

    /// The notes before a step, and then the step.
    fn announce(&mut self, index: usize) -> io::Result<()> {
        if self.format != RunFormat::Text {
            return Ok(());
        }
        for mark in self.workload.marks_at(index) {
            if let MarkKind::Note(text) = &mark.kind {
                self.out.print(0, &[Paragraph::blank(), Tone::Good.says(&**text)])?;
            }
        }
        if let Some(asked) = self.workload.question_at(index) {
            self.out.print(0, &[Paragraph::blank(), Tone::Good.says(asked.text)])?;
            self.out.print(0, report::choices(asked.question).map(|text| Tone::Good.says(text)).as_slice())?;
        }
        if index < self.workload.steps.len() {
            let name = report::step_name(self.workload, index);
            self.out.print(0, &[Tone::Heading.row(format!("{:>4} {name}", index + 1))])?;
        }
        Ok(())
    }

    /// What one allocator made of the step.
    fn print(
        &mut self,
        sim: &Simulator,
        placer: &Placer,
        checks: &[ExpectCheck],
        card: Option<&GpuMeasurement>,
    ) -> io::Result<()> {
        match self.format {
            RunFormat::Text => return self.print_text(sim, placer, checks, card),
            RunFormat::Json => {
                self.out.print(0, &[Tone::Plain.row(if self.has_printed_a_step { "," } else { "[" })])?
            }
            RunFormat::Jsonl => {}
        }
        self.has_printed_a_step = true;
        self.out.json(&report::json::step(sim, self.workload, placer, checks, card), false)
    }

    fn print_text(
        &mut self,
        sim: &Simulator,
        placer: &Placer,
        checks: &[ExpectCheck],
        card: Option<&GpuMeasurement>,
    ) -> io::Result<()> {
        let workload = self.workload;
        let place = match sim.placed(workload) {
            Some(block) => format!(" at {}", report::place(sim.heap().span(block))),
            None => String::new(),
        };
        let outcome = format!("{placer}: {}{place}, {} reserved", sim.status().name(), Bytes(sim.reserved()));
        let tone = if sim.failure.is_none() { Tone::Plain } else { Tone::Bad };
        self.out.print(5, &[tone.row(outcome)])?;

        let mut reasons = report::why(sim, workload);
        for reason in &mut reasons {
            if reason.tone == Tone::Plain {
                reason.tone = Tone::Dim;
            }
        }
        let oom =
            if self.ooms < DETAILED_OOMS { Oom::in_detail(sim, workload, &self.job) } else { Oom::of(sim, workload) };
        if let Some(oom) = oom {
            self.ooms += 1;
            reasons.extend(report::lead(&Verdict::of(oom, &placer.spec(workload), &[], workload), workload));
        }
        if let Some(card) = card {
            for (task, time) in card.milliseconds.iter().enumerate() {
                reasons.extend(time.map(|time| Tone::Dim.says(format!("Task {task} took {time:.3} ms on the GPU."))));
            }
        }
        for check in checks.iter().filter(|check| !check.holds()) {
            reasons.push(Tone::Bad.says(report::failed_check(check)));
        }
        self.out.print(7, &reasons)
    }

    fn end(mut self, is_whole: bool, passed: usize, failed: usize) -> io::Result<()> {
        if is_whole {
            self.announce(self.workload.steps.len())?;
        }
        if self.format == RunFormat::Text && passed + failed > 0 {
            let summary = format!("{} passed, {failed} failed.", count_of(passed, "check"));
            self.out.print(0, &[Paragraph::blank(), Tone::Heading.says(summary)])?;
        }
        if self.format == RunFormat::Json {
            self.out.print(0, &[Tone::Plain.row(if self.has_printed_a_step { "]" } else { "[]" })])?;
        }
        self.out.finish()
    }
}
