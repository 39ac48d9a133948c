//! The commands that read, write or run something, most of them as a job.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::app::{App, Pager, Settings};
use super::command::Command;
use super::session::{Facts, Session};
use crate::alloc::Spec;
use crate::analysis::{explain, tune};
use crate::base::{Progress, count_of};
use crate::device::Budget;
use crate::engine::{Run, Subject, budget_for};
use crate::format::{COURSE, Reader, scenario, write_atomically};
use crate::report::{self, Passage, Tone};
use crate::workload::{Workload, choose_gpu};

fn reader<'a>(settings: &Settings, progress: &'a Progress) -> Reader<'a> {
    Reader { limits: settings.limits, progress, check_spec: Spec::check }
}

fn build(
    workload: Arc<Workload>,
    subjects: Vec<Subject>,
    budget: Budget,
    progress: &Progress,
) -> Result<(Run, Facts), String> {
    let (run, facts) =
        rayon::join(|| Run::build(workload.clone(), subjects, budget, progress), || Facts::of(&workload));
    Ok((run.map_err(|error| error.to_string())?, facts))
}

fn session_of(
    gpus: Vec<Arc<Workload>>,
    source: Option<PathBuf>,
    settings: &Settings,
    progress: &Progress,
) -> Result<Session, String> {
    let named = |error: String| source.as_ref().map_or(String::new(), |path| format!("{}: ", path.display())) + &error;
    let workload = gpus[choose_gpu(&gpus, settings.gpu).map_err(named)?].clone();
    let subjects = Subject::choose(&workload, &settings.allocators)
        .into_iter()
        .map(|subject| subject.under(&workload, settings.capacity))
        .collect();
    let budget = budget_for(&workload, settings.capacity);
    let (run, facts) = build(workload, subjects, budget, progress).map_err(named)?;
    Ok(Session::new(run, facts, gpus, source))
}

/// Writing a scenario again keeps all but its comments.
fn can_be_rewritten(path: &Path, workload: &Workload) -> bool {
    let is_plain = |text: String| scenario::looks_like(&text) && !text.contains("//") && !text.contains("/*");
    workload.recording.is_none() && path.is_file() && std::fs::read_to_string(path).is_ok_and(is_plain)
}

fn stamp(path: &Path) -> Option<(SystemTime, u64)> {
    path.metadata().and_then(|file| Ok((file.modified()?, file.len()))).ok()
}

impl App {
    /// Opens a file, or with none the sandbox.
    pub fn open(&mut self, path: Option<PathBuf>) {
        let settings = self.settings.clone();
        let work = move |progress: &Progress| {
            let stamp = path.as_deref().and_then(stamp);
            let workloads = match &path {
                Some(path) => reader(&settings, progress).open(path).map_err(|problem| problem.to_string())?,
                None => vec![Workload::sandbox()],
            };
            let mut session =
                session_of(workloads.into_iter().map(Arc::new).collect(), path.clone(), &settings, progress)?;
            session.stamp = stamp;
            session.saves_to = path.filter(|path| can_be_rewritten(path, session.workload()));
            Ok(session)
        };
        self.start(work, Self::enter);
    }

    /// An inspector on a run that no file is behind.
    #[cfg(any(test, fuzzing))]
    pub fn showing(run: Run) -> Self {
        let (mut app, position, workload) = (Self::default(), run.position(), run.workload.clone());
        app.enter(Session::new(run, Facts::of(&workload), vec![workload], None));
        app.session.iter_mut().for_each(|session| session.seek(position));
        app
    }

    fn enter(&mut self, session: Session) {
        session.source.iter().for_each(|source| self.home.remember(source));
        (self.session, self.is_settled) = (Some(session), true);
        (self.settings.allocators, self.settings.capacity, self.settings.gpu) = Default::default();
    }

    /// Reads the file again, and stays at the same step. If it has an error, the last good run stays on screen.
    pub fn reload_if_changed(&mut self) -> bool {
        let Some(session) = &mut self.session else { return false };
        let Some(path) = session
            .source
            .clone()
            .filter(|path| stamp(path).is_some_and(|now| session.stamp.replace(now) != Some(now)))
        else {
            return false;
        };
        let (settings, old) = (self.settings.clone(), session.run.clone());
        self.last_line = None;
        let work = move |progress: &Progress| {
            let mut workloads = reader(&settings, progress).open(&path).map_err(|problem| problem.to_string())?;
            let workload = Arc::new(workloads.swap_remove(choose_gpu(&workloads, Some(old.workload.gpu()))?));
            // What the user chose stays chosen. What came from the file follows the file.
            let subjects = if old.subjects() == Subject::choose(&old.workload, &[]) {
                Subject::choose(&workload, &[])
            } else {
                old.subjects()
            };
            let budget =
                if old.budget == budget_for(&old.workload, None) { budget_for(&workload, None) } else { old.budget };
            build(workload, subjects, budget, progress)
        };
        self.start(work, |app, (mut run, facts)| {
            let Some(session) = &mut app.session else { return };
            run.seek(session.run.position());
            let had_unsaved_steps = session.has_unsaved_steps();
            session.saved = run.workload.clone();
            session.saves_to.take_if(|path| !can_be_rewritten(path, &run.workload));
            session.replace(run, facts);
            app.say(if had_unsaved_steps { "Reloaded. u brings back the steps that you typed." } else { "Reloaded." });
        });
        true
    }

    /// The lesson after this one, once this one is over.
    pub(super) fn next_lesson(&self) -> Option<&'static str> {
        let session = self.session.as_ref().filter(|session| session.run.position() == session.run.steps())?;
        let names = COURSE.iter().flat_map(|(_, lessons)| *lessons).map(|(name, _)| *name);
        names.skip_while(|name| session.source.as_deref() != Some(Path::new(name))).nth(1)
    }

    pub(super) fn in_session(&mut self, command: Command) -> Result<(), String> {
        let next_lesson = self.next_lesson();
        let Some(session) = &mut self.session else { return Ok(()) };
        let (workload, subjects, budget) = (session.run.workload.clone(), session.run.subjects(), session.run.budget);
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
                let settings = Settings { gpu: Some(gpu), ..self.settings.clone() };
                self.start(move |progress| session_of(gpus, source, &settings, progress), Self::enter);
            }
            Command::Allocators(specs) => self.rerun(Subject::choose(&workload, &specs), budget, 0),
            Command::WhatIf(specs) => self.rerun(
                subjects.into_iter().take(1).chain(specs.into_iter().map(Subject::Allocator)).collect(),
                budget,
                1,
            ),
            Command::Capacity(capacity) => {
                let subjects = subjects.into_iter().map(|subject| subject.under(&workload, Some(capacity))).collect();
                self.rerun(subjects, budget_for(&workload, Some(capacity)), 0);
            }
            Command::Explain => {
                let (subject, name) = (session.lane().subject.clone(), session.source.clone().unwrap_or_default());
                self.show("Explain", move |progress| {
                    let found = explain(&workload, &subject, budget, progress).map_err(|error| error.to_string())?;
                    Ok(report::explanation(&found, &workload, &name.to_string_lossy()))
                });
            }
            Command::Tune if !workload.steps.iter().any(|step| step.request().is_some()) => {
                return Err("There are no requests to replay.".into());
            }
            Command::Tune => self.show("Tune", move |progress| {
                let found = tune(&workload, budget, progress).map_err(|error| error.to_string())?;
                let mut passages = report::tuning(&found, &workload);
                // The conclusion goes first here, where a page is read from the top.
                let table = passages.iter().rposition(|passage| passage.text.is_empty()).map_or(0, |blank| blank + 1);
                let next = found
                    .line
                    .iter()
                    .map(|line| Tone::Dim.says(format!("To watch it beside this run, type `:what-if torch,{line}`.")));
                passages.extend(next.chain([Passage::blank()]));
                passages.rotate_left(table);
                Ok(passages)
            }),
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
    fn rerun(&mut self, subjects: Vec<Subject>, budget: Budget, lane: usize) {
        let Some(session) = &self.session else { return };
        let (workload, position) = (session.run.workload.clone(), session.run.position());
        self.start(
            move |progress| build(workload, subjects, budget, progress),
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
            let mut workload = Workload::clone(&run.workload);
            workload.truncate(run.position());
            scenario::append_line(&mut workload, &line, &reader(&settings, progress))?;
            let facts = Facts::of(&workload);
            Ok((run.fork(Arc::new(workload), progress).map_err(|error| error.to_string())?, facts))
        };
        self.start(work, move |app, (run, facts)| {
            let noun = run.workload.step_noun();
            app.session.iter_mut().zip([(run, facts)]).for_each(|(session, (run, facts))| session.replace(run, facts));
            if dropped > 0 {
                app.say(format!(
                    "The run forks here, without its {}. u brings them back.",
                    count_of(dropped, &format!("later {noun}"))
                ));
            }
        });
    }

    fn save(&mut self, path: Option<PathBuf>) -> Result<(), String> {
        let own = self.session.as_ref().and_then(|session| session.saves_to.clone());
        let path = path.or(own.clone()).ok_or("name a file: save FILE.ron")?;
        if path.exists() && own.is_none_or(|own| own.canonicalize().ok() != path.canonicalize().ok()) {
            self.confirm(format!("{} exists. Replace it?", path.display()), Command::Save(Some(path)));
            return Ok(());
        }
        self.write(path)
    }

    pub(super) fn write(&mut self, path: PathBuf) -> Result<(), String> {
        let Some(session) = &mut self.session else { return Ok(()) };
        let written = session.to_scenario();
        write_atomically(&path, scenario::write(&written).as_bytes())
            .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        let told = format!("Saved {} to {}.", count_of(written.steps.len(), "step"), path.display());
        (session.saved, session.saves_to) = (session.run.workload.clone(), Some(path));
        session.stamp = session.source.as_deref().and_then(stamp);
        self.say(told);
        Ok(())
    }
}
