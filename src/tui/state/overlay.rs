//! What lies over the screen and takes its keys. There is only ever one, so keys meant for one cannot reach another.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{PagerCommand, Popup, Prompt, Work};
use crate::base::Progress;
use crate::report::Paragraph;
use crate::report::message::CardBar;

pub enum Overlay {
    None,
    Prompt(Prompt),
    Confirmation(Confirmation),
    Pager(Pager),
    Popup(Popup),
    Busy(Busy),
    /// The ranks of the job, with the index of the chosen row.
    Ranks(usize),
    /// Asks what is to become of our job.
    Leaving,
}

/// Asked before something is lost.
pub struct Confirmation {
    pub text: String,
    pub(super) if_yes: ConfirmedAction,
}

pub(super) enum ConfirmedAction {
    Quit,
    GoHome,
    Start(Box<Work>),
}

/// Work is under way.
pub struct Busy {
    pub progress: Arc<Progress>,
    pub(super) started: Instant,
    /// The line that asked for it, to put back if it fails.
    pub(super) line: Option<String>,
}

impl Busy {
    /// Work that is over in a blink is never shown.
    pub(super) fn has_lasted(&self) -> bool {
        self.started.elapsed() > Duration::from_millis(80)
    }
}

pub struct Page {
    pub title: String,
    pub paragraphs: Vec<Paragraph>,
    /// A position that it names.
    pub leads_to: Option<usize>,
    /// It stands after the first paragraph.
    pub card: Option<CardBar>,
}

impl Page {
    pub fn new(title: &str, paragraphs: Vec<Paragraph>) -> Self {
        Self { title: title.into(), paragraphs, leads_to: None, card: None }
    }
}

/// Pages to read, such as the help.
pub struct Pager {
    /// Never empty.
    pages: Vec<Page>,
    current: usize,
    scroll: usize,
    /// Whether it is what the program was started on, so that `q` quits.
    pub(super) is_the_file: bool,
}

impl Pager {
    pub(super) fn new(pages: Vec<Page>) -> Self {
        Self { pages, current: 0, scroll: 0, is_the_file: false }
    }

    pub fn pages(&self) -> &[Page] {
        &self.pages
    }

    pub fn current(&self) -> usize {
        self.current
    }

    pub fn scroll(&self) -> usize {
        self.scroll
    }

    pub(super) fn scroll_to(&mut self, line: usize) {
        self.scroll = line;
    }

    pub(super) fn apply(&mut self, command: PagerCommand) {
        const FAR: isize = 15;
        match command {
            PagerCommand::Turn(way) => self.turn_to(way.turn(Some(self.current), self.pages.len())),
            PagerCommand::TurnTo(page) => self.turn_to(page),
            PagerCommand::Scroll(way) => self.scroll = self.scroll.saturating_add_signed(way.sign()),
            PagerCommand::ScrollFar(way) => self.scroll = self.scroll.saturating_add_signed(FAR * way.sign()),
        }
    }

    fn turn_to(&mut self, page: usize) {
        self.current = page.min(self.pages.len() - 1);
        self.scroll = 0;
    }
}
