//! What the app does with work that has come back.

use std::sync::Arc;

use super::{App, Screen};
use crate::analysis::SaveLoss;
use crate::base::{Progress, count_of};
use crate::engine::SetupChoices;
use crate::report::Tone;
use crate::tui::state::overlay::ConfirmedAction;
use crate::tui::state::*;

impl App {
    /// Takes the result of the work that had this `progress`, unless that was cancelled.
    pub fn finish(&mut self, progress: &Arc<Progress>, result: Result<WorkOutcome, String>) {
        let line = match &mut self.overlay {
            Overlay::Busy(busy) if Arc::ptr_eq(&busy.progress, progress) => busy.line.take(),
            _ => return,
        };
        self.overlay = Overlay::None;
        match result {
            Ok(WorkOutcome::PackingsFound) => {}
            Ok(outcome) => {
                self.adopt(outcome);
                self.contents();
            }
            Err(error) => self.complain(error, line),
        }
    }

    /// What would bring a running job up to date.
    pub fn refresh_work(&self) -> Option<Work> {
        self.session().filter(|_| !self.is_busy())?.refresh_work()
    }

    /// A failure is passed over, since a file may be unreadable for a moment. The header shows how old the view is.
    pub fn take_refresh(&mut self, asked_of: &Files, result: Result<WorkOutcome, String>) {
        let is_busy = self.is_busy();
        let (Screen::Session(session), Ok(WorkOutcome::Refreshed { revision, files })) = (&mut self.screen, result)
        else {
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
        self.contents();
    }

    fn adopt(&mut self, outcome: WorkOutcome) {
        match (outcome, &mut self.screen) {
            (WorkOutcome::Opened { revision, files }, _) => {
                self.home.remember(&files);
                self.first_choices =
                    SetupChoices { programs: revision.run().setup.choices.programs.clone(), ..SetupChoices::default() };
                // A recording's warnings are in Why, with its verdict.
                let workload = revision.workload();
                let warning = workload.warnings.first().filter(|_| !workload.evidence.is_recorded());
                self.message = warning.map(|warning| Tone::Warning.says(warning));
                let has_ranks = files.several_ranks().is_some();
                let gpu = workload.evidence.gpu();
                self.screen = Screen::Session(Box::new(Session::new(revision, files)));
                if let Some(path) = self.first_baseline.take() {
                    self.carry_out(ConfirmedAction::Start(Box::new(Work::Baseline { path, gpu })));
                } else if has_ranks {
                    self.overlay = Overlay::Ranks(0);
                }
            }
            (WorkOutcome::Entered { revision, files }, _) => {
                self.screen = Screen::Session(Box::new(Session::new(revision, files)))
            }
            (WorkOutcome::Baseline(baseline), Screen::Session(session)) => session.compare_with(Some(baseline)),
            (WorkOutcome::Report(page), _) => self.raise(Overlay::Pager(Pager::new(vec![page]))),
            (WorkOutcome::Popup(popup), _) => self.raise(Overlay::Popup(popup)),
            (WorkOutcome::Written(path), _) => self.say(format!("Saved {}.", path.display())),
            (WorkOutcome::Inserted(revision), Screen::Session(session)) => session.adopt_insertion(revision),
            (WorkOutcome::Messages(pages), screen) => {
                let mut pager = Pager::new(pages);
                pager.is_the_file = matches!(screen, Screen::Starting);
                if pager.is_the_file {
                    self.screen = Screen::Home;
                }
                self.raise(Overlay::Pager(pager));
            }
            (WorkOutcome::NotSaved { setup, path, conflict }, _) => {
                let text = match conflict {
                    SaveConflict::Exists => format!("{} exists. Replace it?", path.display()),
                    SaveConflict::Changed => {
                        format!("Another program has changed {}. Replace it, and lose that?", path.display())
                    }
                };
                self.ask(
                    text,
                    ConfirmedAction::Start(Box::new(Work::Save { setup, path, may_replace: MayReplace::Confirmed })),
                );
            }
            (
                WorkOutcome::Saved { path, stamp, steps, loss, lacks_program, lacks_offsets },
                Screen::Session(session),
            ) => {
                let steps = count_of(steps, "step");
                let file = path.display();
                // What is lost comes first, since a narrow footer cuts the end off.
                let mut told = match loss {
                    None => format!("Saved {steps} to {file}."),
                    Some(SaveLoss::Oom) => {
                        format!("Saved, but a replay does not have the same OOM: {steps} in {file}.")
                    }
                    Some(SaveLoss::OtherStretches) => format!("Saved one stretch that has no gap: {steps} in {file}."),
                    Some(SaveLoss::EarlierOoms(count)) => {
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
            (WorkOutcome::Reloaded { revision, files }, Screen::Session(session)) => {
                let effect = session.adopt_reload(revision, files);
                self.grant(effect);
            }
            (WorkOutcome::Appended(revision), Screen::Session(session)) => {
                let effect = session.adopt_fork(revision);
                self.grant(effect);
            }
            (WorkOutcome::Reran { revision, purpose }, Screen::Session(session)) => {
                self.first_choices.programs = revision.run().setup.choices.programs.clone();
                session.adopt_rerun(revision, purpose)
            }
            // That comes back another way.
            (WorkOutcome::Refreshed { .. }, _) => {}
            (WorkOutcome::PackingsFound, _) => {}
            // Only a session asks for these, and leaving it cancels them.
            (
                WorkOutcome::Saved { .. }
                | WorkOutcome::Baseline(_)
                | WorkOutcome::Reloaded { .. }
                | WorkOutcome::Appended(_)
                | WorkOutcome::Inserted(_)
                | WorkOutcome::Reran { .. },
                Screen::Starting | Screen::Home,
            ) => {}
        }
    }
}
