//! Where a session was looking, so that keys which were not meant as keys can be taken back.

use super::{Playback, Selection, Session, View};

pub struct Bookmark {
    position: usize,
    stage: Option<usize>,
    lane: usize,
    view: View,
    selection: Selection,
    playback: Playback,
    furthest: usize,
    is_at_now: bool,
}

impl Session {
    pub fn bookmark(&self) -> Bookmark {
        Bookmark {
            position: self.run().position(),
            stage: self.revision().stage(),
            lane: self.lane_index(),
            view: self.view.clone(),
            selection: self.selection.clone(),
            playback: self.playback,
            furthest: self.furthest,
            is_at_now: self.is_at_now,
        }
    }

    pub(in crate::tui::state) fn return_to(&mut self, bookmark: Bookmark) {
        self.look_into(bookmark.lane);
        self.seek(bookmark.position);
        self.revisions.current_mut().show_stage(bookmark.stage);
        self.view = bookmark.view;
        self.selection = bookmark.selection;
        self.playback = bookmark.playback;
        self.furthest = bookmark.furthest;
        self.is_at_now = bookmark.is_at_now;
    }
}
