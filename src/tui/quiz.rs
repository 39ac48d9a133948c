//! Predict, then see: a lesson asks about the next step, and the allocator marks the answer.

use super::session::Session;
use crate::report::{Passage, Tone, place};
use crate::workload::{MarkKind, Question, Status};

impl Session {
    pub fn question(&self) -> Option<(Question, &str)> {
        let marks =
            self.workload().marks_at(self.run.position()).iter().filter(|_| self.run.position() < self.run.steps());
        marks.rev().find_map(|mark| {
            if let MarkKind::Ask(question, text) = &mark.kind { Some((*question, &**text)) } else { None }
        })
    }

    /// Takes the step, and marks the answer. To a question of where, `yes` means the picked block, and no means new memory.
    pub fn answer(&mut self, yes: bool) -> Result<(), String> {
        let Some((question, _)) = self.question() else { return Ok(()) };
        // A question is about the first allocator, whichever is being looked into.
        self.look_into(0);
        let before = self.lane().clone();
        let picked = self.selection.and_then(|selection| selection.block(before.chart()));
        if question == Question::Where && yes && picked.is_none() {
            return Err("Pick a block first, with ↑ ↓ or a click.".into());
        }
        self.selection = None;
        self.seek(self.run.position() + 1);
        let (machine, heap) = (self.machine(), self.machine().heap());
        let placed = machine.placed(self.workload());
        let (is_right, truth) = match (question, placed) {
            (Question::Fits, _) if machine.status() == Status::Ok => (yes, "it fits".into()),
            (Question::Fits, _) => (!yes, "it fails".into()),
            (Question::Where, None) => (false, "it got no block".into()),
            (Question::Where, Some(block)) => match before.chart().block_at(heap[block].address) {
                Some(source) => (yes && picked == Some(source), format!("it went to {}", place(heap.span(block)))),
                None => (!yes, format!("it went to new memory, at {}", place(heap.span(block)))),
            },
        };
        let mark: Passage = if is_right {
            Tone::Good.says(format!("✓ Right: {truth}."))
        } else {
            Tone::Warning.says(format!("✕ Not quite: {truth}."))
        };
        self.mark = Some(mark);
        Ok(())
    }
}
