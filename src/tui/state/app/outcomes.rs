//! What the app does with work that has come back.

use std::sync::Arc;

use super::{App, Screen};
use crate::analysis::Loss;
use crate::base::{Progress, count_of};
use crate::engine::Choices;
use crate::report::Tone;
use crate::tui::state::overlay::Intent;
use crate::tui::state::*;

impl App {
    /// Takes the result of the work that had this `progress`, unless that was cancelled.
    pub fn finish(&mut self, progress: &Arc<Progress>, result: Result<Outcome, String>) {
        let line = match &mut self.overlay {
            Overlay::Busy(busy) if Arc::ptr_eq(&busy.progress, progress) => busy.line.take(),
            _ => return,
        };
        self.overlay = Overlay::None;
        match result {
            Ok(Outcome::Surveyed) => {}
            Ok(outcome) => {
                self.adopt(outcome);
                self.survey();
            }
            Err(error) => self.complain(error, line),
        }
    }

    /// What would bring a running job up to date.
    pub fn refresh_work(&self) -> Option<Work> {
        self.session().filter(|_| !self.is_busy())?.refresh_work()
    }

    /// A failure is passed over, since a file may be unreadable for a moment. The header shows how old the view is.
    pub fn take_refresh(&mut self, asked_of: &Files, result: Result<Outcome, String>) {
        let is_busy = self.is_busy();
        let (Screen::Session(session), Ok(Outcome::Refreshed { revision, files })) = (&mut self.screen, result) else {
            return;
        };
        if is_busy || session.files().source != asked_of.source || session.files().seen != asked_of.seen {
            return;
        }
        let has_new_oom = files.ooms() > session.files().ooms();
        let has_new_ranks = files.several_ranks().is_some() && session.files().several_ranks().is_none();
        session.adopt_refresh(revision, files, has_new_oom);
        match self.overlay {
            Overlay::Ranks(_) if has_new_oom => self.overlay = Overlay::None,
            Overlay::None if has_new_ranks && !has_new_oom => self.overlay = Overlay::Ranks(0),
            _ => {}
        }
        self.survey();
    }

    fn adopt(&mut self, outcome: Outcome) {
        match (outcome, &mut self.screen) {
            (Outcome::Opened { revision, files }, _) => {
                self.home.remember(&files);
                self.first_choices =
                    Choices { programs: revision.run().setup.choices.programs.clone(), ..Choices::default() };
                // A recording's warnings are in Why, with its verdict.
                let workload = revision.workload();
                let warning = workload.warnings.first().filter(|_| !workload.evidence.is_recorded());
                self.message = warning.map(|warning| Tone::Warning.says(warning));
                let has_ranks = files.several_ranks().is_some();
                let gpu = workload.evidence.gpu();
                self.screen = Screen::Session(Box::new(Session::new(revision, files)));
                if let Some(path) = self.first_baseline.take() {
                    self.carry_out(Intent::Start(Box::new(Work::Baseline { path, gpu })));
                } else if has_ranks {
                    self.overlay = Overlay::Ranks(0);
                }
            }
            (Outcome::Entered { revision, files }, _) => {
                self.screen = Screen::Session(Box::new(Session::new(revision, files)))
            }
            (Outcome::Baseline(baseline), Screen::Session(session)) => session.compare_with(Some(baseline)),
            (Outcome::Report(page), _) => self.raise(Overlay::Pager(Pager::new(vec![page]))),
            (Outcome::Messages(pages), screen) => {
                let mut pager = Pager::new(pages);
                pager.is_the_file = matches!(screen, Screen::Starting);
                if pager.is_the_file {
                    self.screen = Screen::Home;
                }
                self.raise(Overlay::Pager(pager));
            }
            (Outcome::NotSaved { setup, path, clash }, _) => {
                let text = match clash {
                    Clash::Exists => format!("{} exists. Replace it?", path.display()),
                    Clash::Changed => {
                        format!("Another program has changed {}. Replace it, and lose that?", path.display())
                    }
                };
                self.ask(text, Intent::Start(Box::new(Work::Save { setup, path, may_replace: MayReplace::Confirmed })));
            }
            (Outcome::Saved { path, stamp, steps, loss, lacks_program, lacks_offsets }, Screen::Session(session)) => {
                let steps = count_of(steps, "step");
                let file = path.display();
                // What is lost comes first, since a narrow footer cuts the end off.
                let mut told = match loss {
                    None => format!("Saved {steps} to {file}."),
                    Some(Loss::Oom) => format!("Saved, but a replay does not have the same OOM: {steps} in {file}."),
                    Some(Loss::OtherStretches) => format!("Saved one stretch that has no gap: {steps} in {file}."),
                    Some(Loss::EarlierOoms(count)) => {
                        format!("Saved with the last OOM, but not {count} caught before it: {steps} in {file}.")
                    }
                };
                if lacks_program {
                    told += " The program is left out, since opening a file never runs one.";
                }
                if lacks_offsets {
                    told += " The file's own offsets are left out, since a scenario has none.";
                }
                session.note_saved(SaveTarget { path, stamp });
                self.say(told);
            }
            (Outcome::Reloaded { revision, files }, Screen::Session(session)) => {
                let wish = session.adopt_reload(revision, files);
                self.grant(wish);
            }
            (Outcome::Appended(revision), Screen::Session(session)) => {
                let wish = session.adopt_fork(revision);
                self.grant(wish);
            }
            (Outcome::Reran { revision, purpose }, Screen::Session(session)) => {
                self.first_choices.programs = revision.run().setup.choices.programs.clone();
                session.adopt_rerun(revision, purpose)
            }
            // That comes back another way.
            (Outcome::Refreshed { .. }, _) => {}
            (Outcome::Surveyed, _) => {}
            // Only a session asks for these, and leaving it cancels them.
            (
                Outcome::Saved { .. }
                | Outcome::Baseline(_)
                | Outcome::Reloaded { .. }
                | Outcome::Appended(_)
                | Outcome::Reran { .. },
                Screen::Starting | Screen::Home,
            ) => {}
        }
    }
}
