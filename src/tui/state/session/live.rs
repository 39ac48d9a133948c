//! A session on a job: following it as it runs, its ranks, and comparing one moment with another.

use super::*;

impl Session {
    pub fn is_at_now(&self) -> bool {
        self.is_at_now
    }

    pub fn baseline(&self) -> Option<&Baseline> {
        self.baseline.as_ref()
    }

    /// The row of the ranks that is shown.
    pub fn rank_row(&self) -> Option<usize> {
        let rows = &self.files.ranks.as_ref()?.rows;
        rows.iter()
            .position(|row| Some(&row.file) == self.files.source.as_ref() && row.gpu == self.workload().evidence.gpu())
    }

    pub(in crate::tui::state) fn compare_with(&mut self, baseline: Option<Baseline>) {
        self.baseline = baseline;
        self.view.tree_scroll = 0;
        self.view.focus = if self.panels().contains(&Panel::Tree) { Panel::Tree } else { Panel::Map };
    }

    /// A run that the user has changed stays as it is, until the changes are undone.
    pub(in crate::tui::state) fn refresh_work(&self) -> Option<Work> {
        let work = || Work::Refresh { files: self.files.clone(), choices: self.run().setup.choices.clone() };
        (self.files.may_grow() && !self.can_undo()).then(work)
    }

    pub(in crate::tui::state) fn adopt_refresh(&mut self, mut revision: Revision, files: Files, has_new_oom: bool) {
        if self.can_undo() {
            return;
        }
        let position = self.run().position();
        let time_in = |workload: &Workload| workload.evidence.live()?.time_at(position);
        let then = time_in(self.workload());
        // A file that has been thinned out numbers its events and its stacks anew.
        let is_same_history =
            files.source == self.files.source && (position == 0 || time_in(revision.workload()) == then);
        let new_oom = revision.workload().last_oom().filter(|_| has_new_oom);
        let target = match (new_oom, revision.workload().evidence.live().zip(then)) {
            (Some(oom), _) => oom + 1,
            _ if self.is_at_now => usize::MAX,
            (None, Some((live, time))) if !is_same_history => live.position_at(time),
            _ => position,
        };
        revision.seek(target);
        revision.show_stage(self.revision().stage().filter(|_| target == position));
        self.is_at_now &= new_oom.is_none();
        if !self.facts().job.is_known && revision.facts().job.is_known && self.view.colouring == Colouring::State {
            self.view.colouring = Colouring::Role;
        }
        self.revisions = UndoStack::new(revision);
        self.files = files;
        if !is_same_history || new_oom.is_some() {
            self.start_on_another_run();
        }
    }
}
