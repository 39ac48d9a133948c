//! What keys and clicks pick in each panel.

use super::{Effect, Session};
use crate::job;
use crate::tui::state::{Highlight, Panel, PickCommand, Way};

impl Session {
    pub(super) fn pick(&mut self, command: PickCommand) -> Result<Effect, String> {
        let order = self.view.order;
        self.view.reveal = true;
        match command {
            PickCommand::NextBlock(way) => self.selection.pick_next_block(self.revisions.current(), order, way),
            PickCommand::At { lane, address } => {
                self.look_into(lane);
                let block = address.and_then(|address| self.sorted_blocks().block_at(address));
                self.selection.pick(self.revisions.current(), block);
            }
            PickCommand::Light(highlight) => _ = self.selection.light(self.revisions.current(), highlight),
            PickCommand::Branch(path) if self.view.folds.picked.as_ref() != Some(&path) => self.pick_branch(&path),
            PickCommand::Fold if self.view.folds.picked.is_none() => self.pick_next_branch(Way::Forward),
            PickCommand::Branch(_) | PickCommand::Fold => {
                if !self.view.folds.toggle(self.revisions.current().tree(self.view.folds.grouping)) {
                    return Err("There is nothing under that row.".into());
                }
            }
            PickCommand::Regroup => return self.regroup_tree(),
            PickCommand::NextLit(way) => self.selection.pick_next_lit(self.revisions.current(), order, way)?,
            PickCommand::Find(text) => return self.find(&text),
            PickCommand::SortMatches(order) => self.sort_matches(order),
            PickCommand::Line(line) => self.pick_line(line),
        }
        Ok(Effect::Nothing)
    }

    pub(super) fn move_in(&mut self, panel: Panel, way: Way) {
        let revision = self.revisions.current();
        match panel {
            Panel::Map => self.selection.pick_next_segment(revision, self.view.order, way),
            Panel::Chain => self.selection.pick_next_block(revision, self.view.order, way),
            // Its addresses rise up the screen.
            Panel::Packing => self.selection.pick_next_buffer(revision, way.opposite()),
            Panel::Tree if self.baseline.is_some() => {
                self.view.tree_scroll = self.view.tree_scroll.saturating_add_signed(way.sign())
            }
            Panel::Tree => self.pick_next_branch(way),
            Panel::Bins => self.selection.light_next_bin(revision, way),
            Panel::Launch => self.view.launch_scroll = self.view.launch_scroll.saturating_add_signed(way.sign()),
            Panel::Matches => self.pick_next_match(way),
            Panel::Source => self.pick_next_line(way),
            Panel::Steps | Panel::Streams | Panel::Timeline | Panel::Lesson | Panel::Log | Panel::Edits => {
                self.seek(self.run().position().saturating_add_signed(way.sign()))
            }
            Panel::Why => self.pick_next_paragraph(way),
        }
        self.view.reveal = true;
    }

    fn regroup_tree(&mut self) -> Result<Effect, String> {
        if self.facts().job.found.searches().is_empty() {
            return Err("This file names no holders. `vramscope record` and `dry-run` find them.".into());
        }
        let folds = &mut self.view.folds;
        folds.grouping =
            if folds.grouping == job::TreeGrouping::Role { job::TreeGrouping::Holder } else { job::TreeGrouping::Role };
        if folds.picked.take().is_some() {
            self.selection.clear_highlight();
        }
        self.view.focus = Panel::Tree;
        Ok(Effect::Nothing)
    }

    fn pick_next_branch(&mut self, way: Way) {
        let folds = &self.view.folds;
        let rows = folds.rows(self.revisions.current().tree(folds.grouping), folds.height);
        let current = rows.iter().position(|row| Some(&row.branch.path) == folds.picked.as_ref());
        if let Some(path) = rows.get(way.turn(current, rows.len())).map(|row| row.branch.path.clone()) {
            self.pick_branch(&path);
        }
    }

    fn pick_branch(&mut self, path: &job::BranchPath) {
        let revision = self.revisions.current();
        let rows = self.view.folds.rows(revision.tree(self.view.folds.grouping), self.view.folds.height);
        let Some(row) = rows.iter().find(|row| row.branch.path == *path) else { return };
        self.selection.light(
            revision,
            Highlight::Branch {
                root: path.root.clone(),
                position: revision.position(),
                stacks: row.branch.stacks.clone(),
            },
        );
        self.view.folds.picked = Some(path.clone());
        self.view.focus = Panel::Tree;
    }

    fn pick_next_paragraph(&mut self, way: Way) {
        let rows: Vec<_> =
            self.paragraphs().iter().enumerate().filter(|(_, paragraph)| !paragraph.is_blank()).collect();
        let current = rows.iter().position(|&(row, _)| Some(row) == self.view.why_row);
        let Some(&(row, paragraph)) = rows.get(way.turn(current, rows.len())) else { return };
        match paragraph.blame {
            Some(blame) => _ = self.selection.light(self.revisions.current(), Highlight::Blame(blame)),
            None => self.selection.clear_highlight(),
        }
        self.view.why_row = Some(row);
    }
}
