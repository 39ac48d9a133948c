//! The run that is shown, the ones that undo and redo can bring back, and which of them is on disk.

use super::{Revision, Way};
use crate::engine::Setup;

/// The runs kept for undo may hold this many steps in all.
const MAX_STEPS: usize = 4_000_000;

pub struct UndoStack {
    current: UndoEntry,
    undo: Vec<UndoEntry>,
    redo: Vec<UndoEntry>,
    /// How many edits have been made, which numbers the next.
    edits: u64,
    /// The edit that a file holds.
    saved: u64,
    /// Unsaved runs that a reload has taken the place of, each with its edit.
    displaced: Vec<(u64, Setup)>,
}

struct UndoEntry {
    revision: Revision,
    /// The last edit that went into it. Entries with the same number differ in nothing that needs saving.
    edit: u64,
}

impl UndoStack {
    pub fn new(revision: Revision) -> Self {
        Self {
            current: UndoEntry { revision, edit: 0 },
            undo: Vec::new(),
            redo: Vec::new(),
            edits: 0,
            saved: 0,
            displaced: Vec::new(),
        }
    }

    pub fn current(&self) -> &Revision {
        &self.current.revision
    }

    pub fn current_mut(&mut self) -> &mut Revision {
        &mut self.current.revision
    }

    pub fn can_undo(&self) -> bool {
        !self.undo.is_empty()
    }

    pub fn is_saved(&self) -> bool {
        self.current.edit == self.saved
    }

    /// The latest run that no file holds, whether it is shown or a reload has displaced it.
    pub fn unsaved(&self) -> Option<&Setup> {
        let displaced = self.displaced.last().map(|(_, setup)| setup);
        (!self.is_saved()).then_some(&self.current.revision.run().setup).or(displaced)
    }

    pub fn note_saved(&mut self) {
        self.saved = self.current.edit;
    }

    /// The user did not ask for what comes next, so this run must not go without a question.
    pub fn note_displaced(&mut self) {
        self.displaced.push((self.current.edit, self.current.revision.run().setup.clone()));
    }

    /// Shows another run, and keeps this one for undo.
    pub fn push(&mut self, revision: Revision, is_edit: bool) {
        self.edits += u64::from(is_edit);
        let edit = if is_edit { self.edits } else { self.current.edit };
        self.undo.push(std::mem::replace(&mut self.current, UndoEntry { revision, edit }));
        self.redo.clear();
        // The oldest is the file as it was opened, and always stays.
        while self.undo.len() > 2 && self.steps_kept() > MAX_STEPS {
            self.undo.remove(1);
        }
    }

    fn steps_kept(&self) -> usize {
        self.undo.iter().map(|entry| entry.revision.run()).map(|run| run.steps() * run.lanes.len()).sum()
    }

    /// Undoes or redoes. Returns whether there was a run to go to.
    pub fn travel(&mut self, way: Way) -> bool {
        let (from, to) = match way {
            Way::Back => (&mut self.undo, &mut self.redo),
            Way::Forward => (&mut self.redo, &mut self.undo),
        };
        let Some(other) = from.pop() else { return false };
        to.push(std::mem::replace(&mut self.current, other));
        // Once it is back on the screen, it is the user's to save or to leave.
        self.displaced.retain(|&(edit, _)| edit != self.current.edit);
        true
    }
}
