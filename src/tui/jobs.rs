//! The commands of an open file that run something, off the screen's thread.

use std::path::Path;
use std::sync::Arc;

use super::app::{App, Pager};
use super::command::Command;
use super::facts::Facts;
use crate::analysis::{explain, tune};
use crate::base::{Progress, count_of};
use crate::engine::{Choices, Setup, Subject, reader};
use crate::format::{COURSE, scenario};
use crate::report::{self, Passage, Tone};
use crate::workload::Workload;

use super::files::{build, session_of};

impl App {
    /// The lesson after this one, once this one is over.
    pub(super) fn next_lesson(&self) -> Option<&'static str> {
        let session = self.session.as_ref().filter(|session| session.run.position() == session.run.steps())?;
        let names = COURSE.iter().flat_map(|(_, lessons)| *lessons).map(|(name, _)| *name);
        names.skip_while(|name| session.source.as_deref() != Some(Path::new(name))).nth(1)
    }

    pub(super) fn in_session(&mut self, command: Command) -> Result<(), String> {
        let next_lesson = self.next_lesson();
        let Some(session) = &mut self.session else { return Ok(()) };
        let setup = session.run.setup.clone();
        let (workload, subjects, choices) = (setup.workload.clone(), setup.subjects.clone(), setup.choices.clone());
        match command {
            Command::Enter => next_lesson.into_iter().for_each(|name| self.open(Some(name.into()))),
            Command::NextAllocator if subjects.len() == 1 => self.apply(Command::Prompt(":allocator ")),
            Command::Append(line) => self.append(line),
            Command::FreePicked => {
                let picked = session.selection.filter(|selection| selection.block(session.chart()).is_some());
                let tenant = picked
                    .and_then(|selection| selection.tenant)
                    .ok_or("Pick a used block first, with [ ] or a click.")?;
                self.append(format!("Free({})", scenario::quoted(&workload.buffer_name(tenant.buffer, tenant.born))));
            }
            Command::Save(path) => self.save(path)?,
            Command::Gpu(gpu) => {
                let (gpus, source) = (session.gpus.clone(), session.source.clone());
                let choices = Choices { gpu: Some(gpu), ..Choices::default() };
                self.start(move |progress| session_of(gpus, source, &choices, progress), Self::enter);
            }
            Command::Allocators(specs) => {
                self.rerun(Choices { subjects: specs.into_iter().map(Subject::Allocator).collect(), ..choices }, 0)
            }
            Command::WhatIf(specs) => self.rerun(
                Choices {
                    subjects: subjects.into_iter().take(1).chain(specs.into_iter().map(Subject::Allocator)).collect(),
                    ..choices
                },
                1,
            ),
            Command::Capacity(capacity) => self.rerun(Choices { capacity: Some(capacity), ..choices }, 0),
            Command::Explain => {
                let (setup, name) = (setup.only(session.view.lane), session.source.clone().unwrap_or_default());
                self.show("Explain", move |progress| {
                    let found = explain(&setup, progress).map_err(|error| error.to_string())?;
                    Ok(report::explanation(&found, &workload, &report::Commands::new(&name, &setup)))
                });
            }
            Command::Tune if !workload.steps.iter().any(|step| step.request().is_some()) => {
                return Err("There are no requests to replay.".into());
            }
            Command::Tune => {
                self.show("Tune", move |progress| {
                    let found = tune(&setup, progress).map_err(|error| error.to_string())?;
                    let mut text = report::tuning(&found, &workload);
                    text.conclusion.extend(found.line().map(|line| {
                        Tone::Dim.says(format!("To watch it beside this run, type `:what-if torch,{line}`."))
                    }));
                    Ok(report::spaced([text.conclusion, text.table]))
                })
            }
            other => session.apply(other)?.into_iter().for_each(|text| self.say(text)),
        }
        Ok(())
    }

    fn show(
        &mut self,
        title: &'static str,
        work: impl FnOnce(&Progress) -> Result<Vec<Passage>, String> + Send + 'static,
    ) {
        self.start(work, move |app, passages| {
            app.pager = Some(Pager { pages: vec![(title.into(), passages)], page: 0, scroll: 0 })
        });
    }

    /// The same steps on other allocators or another device, looking into `lane`.
    fn rerun(&mut self, choices: Choices, lane: usize) {
        let Some(session) = &self.session else { return };
        let (workload, position) = (session.run.setup.workload.clone(), session.run.position());
        self.start(
            move |progress| build(Setup::on(workload, choices).map_err(|error| error.to_string())?, progress),
            move |app, (mut run, facts)| {
                let Some(session) = &mut app.session else { return };
                run.seek(position);
                session.replace(run, facts);
                session.look_into(lane);
            },
        );
    }

    /// Adds typed steps at the position. Later steps are set aside, and undo brings them back.
    fn append(&mut self, line: String) {
        let Some(session) = &self.session else { return };
        let (run, settings) = (session.run.clone(), self.settings.clone());
        let dropped = run.steps() - run.position();
        let work = move |progress: &Progress| {
            let mut workload = Workload::clone(&run.setup.workload);
            workload.truncate(run.position());
            scenario::append_line(&mut workload, &line, &reader(settings.limits, progress))?;
            let facts = Facts::of(&workload);
            Ok((run.fork(Arc::new(workload), progress).map_err(|error| error.to_string())?, facts))
        };
        self.start(work, move |app, (run, facts)| {
            let noun = run.setup.workload.step_noun();
            app.session.iter_mut().zip([(run, facts)]).for_each(|(session, (run, facts))| session.replace(run, facts));
            if dropped > 0 {
                app.say(format!(
                    "The run forks here, without its {}. u brings them back.",
                    count_of(dropped, &format!("later {noun}"))
                ));
            }
        });
    }
}
