//! The inspector's state, and what each command does to it. It knows nothing of a real terminal.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use crossterm::event::Event;
use ratatui::layout::Rect;

use super::card::Card;
use super::command::{Command, Way};
use super::help;
use super::home::Home;
use super::prompt::Prompt;
use super::session::Session;
use super::theme::Theme;
use crate::base::Progress;
use crate::engine::{Choices, DeviceChoice};
use crate::format::Limits;
use crate::report::{Passage, Tone};

/// What the command line asked for. The allocators, the capacity and the GPU are for the first file only.
#[derive(Clone, Default)]
pub struct Preferences {
    pub theme: Theme,
    pub limits: Limits,
    pub device: DeviceChoice,
    pub choices: Choices,
    pub watch: bool,
}

/// What another thread wants done to the app.
pub type Update = Box<dyn FnOnce(&mut App) + Send>;
pub type Work = Box<dyn FnOnce() -> Update + Send>;

pub struct Job {
    pub progress: Arc<Progress>,
    pub started: Instant,
    /// Until a thread takes it.
    pub work: Option<Work>,
}

pub struct Pager {
    pub pages: Vec<(String, Vec<Passage>)>,
    pub page: usize,
    pub scroll: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exit {
    Quit,
    /// By a signal or a second Ctrl-C, with no chance to save.
    Interrupted,
    /// The file on the command line did not open.
    Failed(String),
}

#[derive(Default)]
pub struct App {
    pub settings: Preferences,
    pub session: Option<Session>,
    pub home: Home,
    pub pager: Option<Pager>,
    pub prompt: Option<Prompt>,
    /// A question, and what a yes does.
    pub confirming: Option<(String, Command)>,
    pub message: Option<Passage>,
    pub job: Option<Job>,
    pub card: Card,
    pub exit: Option<Exit>,
    pub wants_suspend: bool,
    pub(super) history: Vec<String>,
    /// Input that came during a job.
    pub(super) typed_ahead: VecDeque<Event>,
    /// The line that started the job, to put back if it fails.
    pub(super) last_line: Option<String>,
    pub(super) targets: Vec<(Rect, Command)>,
    /// Whether the start screen has been shown. If not, a file that fails to open ends the program.
    pub(super) is_settled: bool,
}

impl App {
    pub fn new(settings: Preferences) -> Self {
        Self { settings, ..Self::default() }
    }

    pub fn say(&mut self, text: impl Into<String>) {
        self.message = Some(Tone::Good.says(text));
    }

    /// An error of a typed line is shown with the line, so that it can be mended.
    pub fn complain(&mut self, text: String) {
        tracing::warn!(text);
        self.typed_ahead.clear();
        match self.last_line.take() {
            Some(line) => self.prompt = Some(Prompt::new(&line).with_error(text)),
            None if !self.is_settled => self.exit = Some(Exit::Failed(text)),
            None => self.message = Some(Tone::Warning.says(text)),
        }
    }

    /// Does `work` off the screen's thread, and then `finish` on it.
    pub fn start<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&Progress) -> Result<T, String> + Send + 'static,
        finish: impl FnOnce(&mut Self, T) + Send + 'static,
    ) {
        let progress = Arc::new(Progress::default());
        let own = progress.clone();
        let work: Work = Box::new(move || {
            let result = work(&own);
            Box::new(move |app| {
                // A job that was cancelled is no longer the app's.
                if app.job.take_if(|job| Arc::ptr_eq(&job.progress, &own)).is_some() {
                    match result {
                        Ok(value) => finish(app, value),
                        Err(error) => app.complain(error),
                    }
                    app.catch_up();
                }
            })
        });
        self.job = Some(Job { progress, started: Instant::now(), work: Some(work) });
    }

    /// Opens the first file on this thread, for a screenshot or a test.
    pub fn settle(&mut self) -> Result<(), String> {
        self.finish_jobs();
        self.is_settled = true;
        if let Some(Exit::Failed(error)) = self.exit.take() { Err(error) } else { Ok(()) }
    }

    pub(super) fn finish_jobs(&mut self) {
        while let Some(work) = self.job.as_mut().and_then(|job| job.work.take()) {
            work()(self);
        }
    }

    pub fn apply(&mut self, command: Command) {
        let is_unsaved = self.session.as_ref().is_some_and(Session::has_unsaved_steps);
        let leaves = match command {
            Command::Quit => Some("Quit"),
            Command::Open(_) | Command::Sandbox | Command::Gpu(_) => Some("Leave"),
            Command::Enter if self.next_lesson().is_some() => Some("Go on"),
            _ => None,
        };
        match leaves.filter(|_| is_unsaved && self.pager.is_none()) {
            Some(verb) => {
                self.confirm(format!("{verb}, and lose the steps that you typed? `:save FILE` keeps them."), command)
            }
            None => self.carry_out(command),
        }
    }

    pub(super) fn confirm(&mut self, question: String, command: Command) {
        self.confirming = Some((question, command));
    }

    fn carry_out(&mut self, command: Command) {
        let result = match (command, &mut self.pager) {
            (Command::Quit, _) => return self.exit = Some(Exit::Quit),
            (Command::Suspend, _) => return self.wants_suspend = true,
            (Command::Escape, _) => return self.back_out(),
            (Command::Answer(yes), _) if self.confirming.is_some() => match self.confirming.take().filter(|_| yes) {
                Some((_, Command::Save(Some(path)))) => self.write(path),
                Some((_, Command::Escape)) => return self.session = None,
                Some((_, command)) => return self.carry_out(command),
                None => Ok(()),
            },
            (command, Some(pager)) => return pager.apply(&command),
            (Command::Help, _) => return self.pager = Some(Pager { pages: help::pages(), page: 0, scroll: 0 }),
            (Command::Prompt(text), _) => return self.prompt = Some(Prompt::new(text)),
            (Command::Open(path), _) => return self.open(Some(path)),
            (Command::Sandbox, _) => return self.open(None),
            (command, _) if self.session.is_none() => match self.home.apply(&command) {
                Some(chosen) => return self.carry_out(chosen),
                None => Ok(()),
            },
            (command, _) => self.in_session(command),
        };
        if let Err(error) = result {
            self.complain(error);
        }
    }

    fn back_out(&mut self) {
        if let Some(job) = self.job.take() {
            job.progress.cancel();
            self.typed_ahead.clear();
            self.is_settled = true;
        } else if self.confirming.take().is_none()
            && self.pager.take().is_none()
            && let Some(session) = &mut self.session
        {
            let view = &mut session.view;
            if session.lit.is_some() || session.selection.is_some() {
                (session.lit, session.selection, view.why_row) = (None, None, None);
            } else if view.enlarged || view.zoom != 0 || view.time_zoom != 0 {
                (view.enlarged, view.zoom, view.time_zoom) = (false, 0, 0);
            } else if session.has_unsaved_steps() {
                self.confirm(
                    "Go to the start screen, and lose the steps that you typed? `:save FILE` keeps them.".into(),
                    Command::Escape,
                );
            } else if session.source.as_ref().is_some_and(|path| path.is_file() || path.as_os_str() == "-") {
                self.confirm("Close this file, and go to the start screen?".into(), Command::Escape);
            } else {
                self.session = None;
            }
        }
    }
}

impl Pager {
    fn apply(&mut self, command: &Command) {
        match *command {
            Command::Step(way) => (self.page, self.scroll) = (way.turn(Some(self.page), self.pages.len()), 0),
            Command::Page(page) => (self.page, self.scroll) = (page.min(self.pages.len() - 1), 0),
            Command::Move(way) | Command::Scroll(_, way) => self.scroll_by(way, 1),
            Command::Leap(way) => self.scroll_by(way, 15),
            _ => {}
        }
    }

    fn scroll_by(&mut self, way: Way, lines: isize) {
        self.scroll = self.scroll.saturating_add_signed(lines * way.sign());
    }
}
