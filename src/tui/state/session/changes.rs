//! Changes to a session's run, and saving them.

use std::path::PathBuf;

use super::{Effect, NO_BUFFER, Session, start};
use crate::alloc::Spec;
use crate::base::count_of;
use crate::engine::{Placer, SetupChoices};
use crate::format::scenario;
use crate::tui::state::selection::Selection;
use crate::tui::state::*;

impl Session {
    pub(super) fn change(&mut self, command: ChangeCommand) -> Result<Effect, String> {
        let choices = self.run().setup.choices.clone();
        let placers = |specs: Vec<Spec>| specs.into_iter().map(Placer::Allocator);
        Ok(match command {
            ChangeCommand::Append(line) => start(Work::Append { run: self.run().clone(), line }),
            ChangeCommand::FreePicked => {
                let picked = self.picked().filter(|pick| pick.block(self.sorted_blocks()).is_some());
                let allocation = picked.and_then(|pick| pick.allocation).ok_or(NO_BUFFER)?;
                let name = self.workload().buffer_name(allocation.buffer, allocation.born);
                start(Work::Append { run: self.run().clone(), line: format!("Free({})", scenario::quoted(&name)) })
            }
            ChangeCommand::Allocators(specs) => {
                self.rerun(SetupChoices { placers: placers(specs).collect(), ..choices }, RerunPurpose::Edit)
            }
            ChangeCommand::Capacity(capacity) => {
                self.rerun(SetupChoices { capacity: Some(capacity), ..choices }, RerunPurpose::Edit)
            }
            ChangeCommand::WhatIf(settings) => {
                let kind = self.run().setup.tuned_allocator();
                let specs =
                    settings.iter().map(|setting| Spec::parse_setting(setting, kind)).collect::<Result<_, _>>()?;
                let placers = [self.run().setup.first().clone()].into_iter().chain(placers(specs)).collect();
                let lane = if choices.edits.is_empty() { 1 } else { usize::MAX };
                self.rerun(SetupChoices { placers, ..choices }, RerunPurpose::Look(lane))
            }
            ChangeCommand::Edit(edit) => {
                let edits = [choices.edits.clone(), vec![edit]].concat();
                self.rerun(SetupChoices { edits, ..choices }, RerunPurpose::TryEdit)
            }
            ChangeCommand::Plan => self.toggle_plan()?,
            ChangeCommand::Rule(options) => self.change_rule(&options)?,
            ChangeCommand::Programs(programs) => {
                self.rerun(SetupChoices { programs, ..choices }, RerunPurpose::Look(usize::MAX))
            }
            ChangeCommand::Reload(stamp) => {
                let is_on_disk = self.files.source.as_ref().is_some_and(|path| path.is_file());
                if is_on_disk && stamp != std::mem::replace(&mut self.files.seen, stamp) {
                    start(Work::Reload { path: self.files.source.clone().unwrap_or_default(), choices })
                } else {
                    // Only a program has changed, so typed steps can stay.
                    self.rerun(choices.afresh(), RerunPurpose::Look(self.lane_index()))
                }
            }
            ChangeCommand::Undo => self.travel(Way::Back).ok_or("There is nothing to undo.")?,
            ChangeCommand::Redo => self.travel(Way::Forward).ok_or("There is nothing to redo.")?,
            ChangeCommand::UndoAll => {
                while self.travel(Way::Back).is_some() {}
                Effect::Nothing
            }
        })
    }

    fn change_rule(&mut self, options: &str) -> Result<Effect, String> {
        let setup = &self.run().setup;
        let changed = Placer::Allocator(self.sim().spec.with_options(options)?);
        let mut placers = setup.built_in_placers().to_vec();
        if let Some(lane) = placers.iter().position(|placer| *placer == changed) {
            self.look_into(lane);
            return Ok(Effect::Say(format!("{changed} is running already.")));
        }
        let lane = self.lane_index() + 1;
        placers.insert(lane, changed);
        Ok(self.rerun(SetupChoices { placers, ..setup.choices.clone() }, RerunPurpose::Look(lane)))
    }

    pub(super) fn rerun(&self, choices: SetupChoices, purpose: RerunPurpose) -> Effect {
        start(Work::Rerun {
            workload: self.run().setup.workload.clone(),
            facts: Box::new(self.facts().clone()),
            choices,
            purpose,
        })
    }

    fn travel(&mut self, way: Way) -> Option<Effect> {
        if !self.revisions.travel(way) {
            return None;
        }
        self.start_on_another_run();
        Some(Effect::Nothing)
    }

    /// The allocators and the capacity stay as they were chosen.
    pub(super) fn switch_to(&self, gpu: Option<u32>, dump: Option<usize>) -> Effect {
        let choices = SetupChoices { gpu, dump, ..self.run().setup.choices.clone() };
        Effect::Leave(Box::new(Work::SwitchGpu { files: self.files.clone(), choices }))
    }

    pub(super) fn save(&self, path: Option<PathBuf>) -> Result<Effect, String> {
        // An edited scenario has lost its checks and its repeats, so it replaces its own file only if the user is asked.
        let own = self.files.saves_to.clone().filter(|_| self.run().setup.choices.edits.is_empty());
        let path = path.or(own.clone().map(|own| own.path)).ok_or("name a file: save FILE.ron")?;
        Ok(start(Work::Save { setup: self.run().setup.without_original(), path, may_replace: MayReplace::Own(own) }))
    }

    pub(in crate::tui::state) fn note_saved(&mut self, target: SaveTarget) {
        if self.files.source.as_ref() == Some(&target.path) {
            // The watcher need not tell us of our own write.
            self.files.seen = target.stamp;
        }
        self.files.saves_to = Some(target);
        self.saved_choices = self.run().setup.choices.clone();
        self.revisions.note_saved();
    }

    pub(in crate::tui::state) fn adopt_fork(&mut self, revision: Revision) -> Effect {
        let dropped = self.run().steps() - self.run().position();
        let noun = format!("later {}", self.workload().step_noun());
        self.push(revision, true);
        self.show_stop();
        match dropped {
            0 => Effect::Nothing,
            _ => {
                let other_way =
                    if self.workload().evidence.is_trace() { ", and w changes the program with them" } else { "" };
                let dropped = count_of(dropped, &noun);
                Effect::Say(format!("The run forks here, without its {dropped}. u brings them back{other_way}."))
            }
        }
    }

    pub(in crate::tui::state) fn adopt_insertion(&mut self, revision: Revision) {
        self.push(revision, true);
        self.look_into(1);
    }

    pub(in crate::tui::state) fn adopt_rerun(&mut self, mut revision: Revision, purpose: RerunPurpose) {
        let old = &self.run().setup;
        let new = &revision.run().setup;
        let is_edit = purpose == RerunPurpose::Edit && (old.placers != new.placers || old.budget != new.budget);
        revision.seek(self.run().position());
        let last = revision.run().lanes.len() - 1;
        self.push(revision, is_edit);
        self.look_into(match purpose {
            RerunPurpose::Look(lane) => lane.min(last),
            RerunPurpose::Edit | RerunPurpose::TryEdit => usize::from(self.run().setup.has_original_lane),
        });
        if purpose == RerunPurpose::TryEdit {
            self.view.focus = Panel::Map;
            self.seek(self.revision().edited_failure().unwrap_or(self.run().position()));
        }
        self.show_stop();
    }

    /// What the user chose stays chosen, and what came from the file follows the file.
    pub(in crate::tui::state) fn adopt_reload(&mut self, mut revision: Revision, files: Files) -> Effect {
        let had_changes = self.has_unsaved_changes();
        if had_changes {
            self.revisions.note_displaced();
        }
        revision.seek(self.run().position());
        self.push(revision, true);
        self.files = Files { group: self.files.group.take(), ranks: self.files.ranks.take(), ..files };
        self.show_stop();
        if self.run().setup.choices
            == (SetupChoices { programs: self.run().setup.choices.programs.clone(), ..self.saved_choices.clone() })
        {
            self.revisions.note_saved();
        }
        Effect::Say(if had_changes { "Reloaded. u brings back the run as you had it." } else { "Reloaded." }.into())
    }

    fn show_stop(&mut self) {
        if let Some((lane, position)) = self.run().first_stop() {
            self.look_into(lane);
            self.seek(position);
            self.view.focus = Panel::Why;
        }
    }

    fn push(&mut self, mut revision: Revision, is_edit: bool) {
        if revision.run().setup.placers == self.run().setup.placers {
            revision.look_into(self.lane_index());
        }
        if revision.knows_future() && !self.revision().knows_future() {
            self.view.show_packing(true);
        }
        self.revisions.push(revision, is_edit);
        self.start_on_another_run();
    }

    /// A pick or a highlight names blocks, bins and lines of the run that it was made in.
    pub(super) fn start_on_another_run(&mut self) {
        self.selection = Selection::default();
        self.keep_focus_on_a_panel();
        self.playback.is_playing = false;
        self.view.folds.picked = None;
        self.view.reveal = true;
        self.retell();
    }
}
