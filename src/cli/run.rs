use std::io;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, bail};

use super::CHECK_FAILED;
use super::input::{Allocators, Input};
use super::output::{Printer, remark};
use crate::analysis::Oom;
use crate::base::{Bytes, count_of};
use crate::device::{Budget, Cuda};
use crate::engine::{Check, DeviceChoice, Machine, Measured, Mirror, Subject, checks};
use crate::report::{self, Passage, Tone};
use crate::workload::{MarkKind, Workload};

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum Format {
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
    input: Input,
    #[command(flatten)]
    allocators: Allocators,
    #[arg(long, value_enum, default_value_t)]
    device: DeviceChoice,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Check the heap's invariants after every step
    #[arg(long)]
    verify: bool,
}

/// After this many OOMs, a verdict no longer walks the heap for culprits.
const DETAILED_OOMS: usize = 100;

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let (workload, budget) = arguments.input.read_one()?;
    let (workload, name) = (Arc::new(workload), arguments.input.name());
    let subjects = arguments.allocators.subjects(&workload);
    let start = |subject| Machine::start(&workload, subject, budget);
    let mut machines = subjects.iter().map(start).collect::<Result<Vec<_>, _>>().with_context(|| name.clone())?;
    let mut cuda = take_card(arguments.device, &workload, subjects.len(), budget)?;
    let device = cuda.as_ref().map_or("sim".into(), |cuda| cuda.card().name.clone());
    let mut mirror = cuda.as_mut().map(|cuda| Mirror::new(cuda, workload.clone(), &subjects, budget)).transpose()?;

    let mut steps = StepPrinter {
        printer: Printer::new(io::stdout()),
        format: arguments.format,
        workload: &workload,
        ooms: 0,
        any_told: false,
    };
    steps.begin(&subjects, budget, &device)?;
    let (mut failures, mut passed) = (Vec::new(), 0);
    for index in 0..workload.steps.len() {
        let measured = mirror
            .as_mut()
            .map(Mirror::step)
            .transpose()
            .with_context(|| format!("the GPU failed at step {}", index + 1))?;
        steps.announce(index)?;
        for (lane, (machine, subject)) in machines.iter_mut().zip(&subjects).enumerate() {
            machine.step(&workload.steps);
            let measured = measured.as_ref().map(|all| &all[lane]);
            measured.inspect(|measured| measured.overlay(machine));
            let checks = checks(&workload, subject, machine);
            steps.tell(machine, subject, &checks, measured)?;
            passed += checks.iter().filter(|check| check.holds()).count();
            let wrong = checks.iter().filter(|check| !check.holds()).map(report::failed_check);
            let broken = arguments.verify.then(|| machine.verify().err()).flatten();
            failures.extend(
                wrong
                    .chain(broken)
                    .map(|what| Tone::Bad.says(format!("{name}: after step {} on {subject}: {what}", index + 1))),
            );
        }
    }
    steps.end(passed, failures.len())?;
    remark(&failures);
    Ok(if failures.is_empty() { ExitCode::SUCCESS } else { CHECK_FAILED.into() })
}

pub fn take_card(choice: DeviceChoice, workload: &Workload, allocators: usize, budget: Budget) -> Result<Option<Cuda>> {
    match choice.open(workload, allocators, budget) {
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
    printer: Printer<io::Stdout>,
    format: Format,
    workload: &'a Workload,
    ooms: usize,
    any_told: bool,
}

impl StepPrinter<'_> {
    fn text(&mut self, indent: usize, passages: impl FnOnce() -> Vec<Passage>) -> io::Result<()> {
        if self.format == Format::Text { self.printer.print(indent, &passages()) } else { Ok(()) }
    }

    fn begin(&mut self, subjects: &[Subject], budget: Budget, device: &str) -> io::Result<()> {
        let capacity = budget.capacity.map_or("no limit".into(), |capacity| Bytes(capacity).to_string());
        let heading =
            format!("{}: {} on {device}, {capacity}", self.workload.title, count_of(subjects.len(), "allocator"));
        self.text(0, || vec![Tone::Heading.says(heading)])
    }

    /// The notes before a step, and then the step.
    fn announce(&mut self, index: usize) -> io::Result<()> {
        let workload = self.workload;
        self.text(0, || {
            let notes = workload.marks_at(index).iter().filter_map(|mark| match &mark.kind {
                MarkKind::Note(text) | MarkKind::Ask(_, text) => Some([Passage::blank(), Tone::Good.says(&**text)]),
                MarkKind::Expect(_) => None,
            });
            let step = (index < workload.steps.len())
                .then(|| Tone::Heading.row(format!("{:>4} {}", index + 1, report::step_name(workload, index))));
            notes.flatten().chain(step).collect()
        })
    }

    fn tell(
        &mut self,
        machine: &Machine,
        subject: &Subject,
        checks: &[Check],
        card: Option<&Measured>,
    ) -> io::Result<()> {
        let workload = self.workload;
        if self.format != Format::Text {
            if self.format == Format::Json {
                self.printer.print(0, &[Tone::Plain.row(if self.any_told { "," } else { "[" })])?;
            }
            self.any_told = true;
            return self.printer.json(&report::json::step(machine, workload, subject, checks, card), false);
        }
        let placed = machine
            .placed(workload)
            .map(|block| format!(" at {}", report::place(machine.heap().span(block))))
            .unwrap_or_default();
        let outcome = format!("{subject}: {}{placed}, {} reserved", machine.status().name(), Bytes(machine.reserved()));
        self.printer.print(5, &[if machine.failure.is_none() { Tone::Plain } else { Tone::Bad }.row(outcome)])?;
        let mut reasons = report::why(machine, workload);
        reasons.iter_mut().filter(|reason| reason.tone == Tone::Plain).for_each(|reason| reason.tone = Tone::Dim);
        if let Some(oom) = Oom::of(machine, workload, subject, self.ooms < DETAILED_OOMS) {
            self.ooms += 1;
            reasons.extend(report::verdict(&oom, &[], workload).0);
        }
        let times = card.iter().flat_map(|card| card.milliseconds.iter().enumerate());
        reasons.extend(times.map(|(task, time)| Tone::Dim.says(format!("Task {task} took {time:.3} ms on the GPU."))));
        reasons.extend(
            checks.iter().filter(|check| !check.holds()).map(|check| Tone::Bad.says(report::failed_check(check))),
        );
        self.printer.print(7, &reasons)
    }

    fn end(mut self, passed: usize, failed: usize) -> io::Result<()> {
        self.announce(self.workload.steps.len())?;
        if passed + failed > 0 {
            self.text(0, || {
                vec![
                    Passage::blank(),
                    Tone::Heading.says(format!("{} passed, {failed} failed.", count_of(passed, "check"))),
                ]
            })?;
        }
        if self.format == Format::Json {
            self.printer.print(0, &[Tone::Plain.row(if self.any_told { "]" } else { "[]" })])?;
        }
        self.printer.finish()
    }
}
