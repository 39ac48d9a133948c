//! The line of the program that is being looked at.

use super::{Effect, Session};
use crate::analysis::Blame;
use crate::job::BranchLabel;
use crate::tui::state::{Highlight, Panel, Way};
use crate::workload::{LineId, StackId};

const NO_LINE: &str = "Nothing here has a source line.";

impl Session {
    /// The one that is picked in any panel, or else the first that Why blames, or else the one that holds most.
    pub fn source_line(&self) -> Option<LineId> {
        let lit = match (self.highlight(), self.view.folds.picked.as_ref().and_then(|path| path.labels.last())) {
            (Some(&Highlight::Line(line, _) | &Highlight::Blame(Blame::Line(line))), _) => Some(line),
            (Some(Highlight::Branch { .. }), Some(&BranchLabel::Line(line))) => Some(line),
            _ => None,
        };
        let picked = || self.workload().stacks.blame(self.picked()?.allocation?.stack);
        let blamed = || self.paragraphs().iter().find_map(|paragraph| paragraph.blame?.line());
        let largest = || self.revision().main_lines().iter().find_map(|blame| blame.line());
        lit.or_else(picked).or_else(blamed).or_else(largest)
    }

    /// The lines of that file through which anything live was allocated, each with those bytes, from the top.
    pub fn lines_beside(&self, line: LineId) -> Vec<(LineId, u64)> {
        let stacks = &self.workload().stacks;
        let all = self.revision().bytes_by_line().iter().map(|(&line, &bytes)| (line, bytes));
        let mut lines: Vec<_> = all.filter(|&(other, _)| stacks.line(other).file == stacks.line(line).file).collect();
        lines.sort_by_key(|&(line, _)| stacks.line(line).number);
        lines
    }

    pub(super) fn toggle_source(&mut self) -> Result<(), String> {
        if !self.view.shows_source {
            self.source_line().ok_or(NO_LINE)?;
            self.view.focus = Panel::Source;
        }
        self.view.shows_source = !self.view.shows_source;
        Ok(())
    }

    pub(super) fn open_editor(&self) -> Result<Effect, String> {
        Ok(Effect::OpenEditor(self.workload().stacks.line(self.source_line().ok_or(NO_LINE)?).clone()))
    }

    pub(super) fn pick_next_line(&mut self, way: Way) {
        let Some(line) = self.source_line() else { return };
        let lines = self.lines_beside(line);
        let number = |line: LineId| self.workload().stacks.line(line).number;
        let next = match way {
            Way::Forward => lines.iter().find(|&&(other, _)| number(other) > number(line)),
            Way::Back => lines.iter().rfind(|&&(other, _)| number(other) < number(line)),
        };
        if let Some(&(next, _)) = next {
            self.pick_line(next);
        }
    }

    pub(super) fn pick_line(&mut self, line: LineId) {
        let stacks = &self.workload().stacks;
        let through =
            (0..stacks.count()).map(StackId::new).filter(|&stack| stacks.frames(stack).any(|frame| frame.line == line));
        let highlight = Highlight::Line(line, through.collect());
        self.view.folds.picked = None;
        self.selection.light(self.revisions.current(), highlight);
    }
}
