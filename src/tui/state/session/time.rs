//! Moving a session through its run.

use super::{Effect, NO_BUFFER, Session};
use crate::base::count_of;
use crate::tui::state::{TimeCommand, Way};

impl Session {
    pub(super) fn seek(&mut self, position: usize) {
        self.revisions.current_mut().seek(position);
        self.is_at_now = position == usize::MAX;
        self.view.reveal = true;
        self.retell();
    }

    fn move_by_stage(&mut self, way: Way) {
        self.revisions.current_mut().move_by_stage(way);
        self.is_at_now = false;
        self.view.reveal = true;
        self.retell();
    }

    pub(super) fn move_in_time(&mut self, command: TimeCommand) -> Result<Effect, String> {
        let position = self.run().position();
        let steps = self.run().end();
        match command {
            TimeCommand::Step(Way::Forward)
                if self.run().first_stop().is_some() && position == steps && self.revision().stage().is_none() =>
            {
                return Err("The program has stopped here, so there is no next step. `:program` alone drops it.".into());
            }
            // From the middle of a step, forward finishes it.
            TimeCommand::Step(Way::Forward) if self.revision().stage().is_some() => self.seek(position),
            TimeCommand::Stage(way) => self.move_by_stage(way),
            TimeCommand::ToStage(index) => self.revisions.current_mut().show_stage(Some(index)),
            TimeCommand::Step(way) => self.seek(position.saturating_add_signed(way.sign())),
            TimeCommand::Leap(way) => {
                self.seek(position.saturating_add_signed(way.sign() * (steps / 20).max(5) as isize))
            }
            TimeCommand::Seek(position) => self.seek(position),
            TimeCommand::Next(landmark, way) => self.seek(self.revision().find(landmark, way)?),
            TimeCommand::Peak => self.seek(self.run().peak(self.lane_index())),
            TimeCommand::ToAllocation => {
                let buffer = self.selection.current_buffer(self.revision()).ok_or(NO_BUFFER)?;
                let born = buffer.allocation.and_then(|allocation| allocation.born.step());
                self.seek(born.ok_or("It was allocated before the recording began.")? + 1);
                self.selection.hold(buffer);
            }
            TimeCommand::ToFree => {
                let buffer = self.selection.current_buffer(self.revision()).ok_or(NO_BUFFER)?;
                self.seek(buffer.end.ok_or("It is never freed.")? + 1);
                self.selection.hold(buffer);
            }
            TimeCommand::Play if self.files.may_grow() && position == steps => self.is_at_now = !self.is_at_now,
            TimeCommand::Play => {
                self.playback.is_playing = !self.playback.is_playing;
                if self.playback.is_playing && position == steps && self.revision().stage().is_none() {
                    self.seek(0);
                }
            }
            TimeCommand::PlayOn => {
                if self.playback.shows_stages() {
                    self.move_by_stage(Way::Forward);
                } else {
                    self.seek(self.playback.next_position(self.revision()));
                }
                self.playback.stop_if_due(self.revisions.current());
            }
            TimeCommand::Speed(way) => {
                self.playback.change_speed(way);
                let pace = count_of(self.playback.steps_per_second(), self.workload().step_noun());
                return Ok(Effect::Say(format!("Play takes {pace} a second.")));
            }
        }
        Ok(Effect::Nothing)
    }
}
