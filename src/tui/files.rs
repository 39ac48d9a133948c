//! Opening, reloading and saving.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::app::App;
use super::command::Command;
use super::facts::Facts;
use super::session::Session;
use crate::base::{Progress, count_of};
use crate::engine::{Choices, Run, Setup, open};
use crate::format::{scenario, write_atomically};
use crate::workload::Workload;

pub(super) fn build(setup: Setup, progress: &Progress) -> Result<(Run, Facts), String> {
    let facts = Facts::of(&setup.workload);
    Ok((Run::build(setup, progress).map_err(|error| error.to_string())?, facts))
}

pub(super) fn session_of(
    gpus: Vec<Arc<Workload>>,
    source: Option<PathBuf>,
    choices: &Choices,
    progress: &Progress,
) -> Result<Session, String> {
    let named = |error: String| source.as_ref().map_or(String::new(), |path| format!("{}: ", path.display())) + &error;
    let setup = Setup::new(&gpus, choices).map_err(|error| named(error.to_string()))?;
    let (run, facts) = build(setup, progress).map_err(named)?;
    Ok(Session::new(run, facts, gpus, source))
}

/// Writing a scenario again keeps all but its comments.
fn can_be_rewritten(path: &Path, workload: &Workload) -> bool {
    let is_plain = |text: String| scenario::looks_like(&text) && !text.contains("//") && !text.contains("/*");
    !workload.evidence.is_recorded() && path.is_file() && std::fs::read_to_string(path).is_ok_and(is_plain)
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
                Some(path) => open(path, settings.limits, progress).map_err(|problem| problem.to_string())?,
                None => vec![Arc::new(Workload::sandbox())],
            };
            let mut session = session_of(workloads, path.clone(), &settings.choices, progress)?;
            session.stamp = stamp;
            session.saves_to = path.filter(|path| can_be_rewritten(path, session.workload()));
            Ok(session)
        };
        self.start(work, Self::enter);
    }

    /// An inspector on a run that no file is behind.
    #[cfg(any(test, fuzzing))]
    pub fn showing(run: Run) -> Self {
        let (mut app, position, workload) = (Self::default(), run.position(), run.setup.workload.clone());
        app.enter(Session::new(run, Facts::of(&workload), vec![workload], None));
        app.session.iter_mut().for_each(|session| session.seek(position));
        app
    }

    pub(super) fn enter(&mut self, session: Session) {
        session.source.iter().for_each(|source| self.home.remember(source));
        (self.session, self.is_settled) = (Some(session), true);
        self.settings.choices = Choices::default();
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
            let gpus = open(&path, settings.limits, progress).map_err(|problem| problem.to_string())?;
            build(Setup::new(&gpus, &old.setup.choices).map_err(|error| error.to_string())?, progress)
        };
        self.start(work, |app, (mut run, facts)| {
            let Some(session) = &mut app.session else { return };
            run.seek(session.run.position());
            let had_unsaved_steps = session.has_unsaved_steps();
            session.saved = run.setup.workload.clone();
            session.saves_to.take_if(|path| !can_be_rewritten(path, &run.setup.workload));
            session.replace(run, facts);
            app.say(if had_unsaved_steps { "Reloaded. u brings back the steps that you typed." } else { "Reloaded." });
        });
        true
    }

    pub(super) fn save(&mut self, path: Option<PathBuf>) -> Result<(), String> {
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
        (session.saved, session.saves_to) = (session.run.setup.workload.clone(), Some(path));
        session.stamp = session.source.as_deref().and_then(stamp);
        self.say(told);
        Ok(())
    }
}
