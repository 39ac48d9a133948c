//! Joins input, state, work and panels. It needs no terminal, so screenshots and tests drive the same code as a user.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;

use crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use super::draw::{ClickTarget, RenderedFrame, Theme};
use super::state::{
    App, AppCommand, ChangeCommand, Exit, Files, Home, JobFiles, Panel, Revision, Scores, TimeCommand, Work,
    WorkOutcome,
};
use super::{input, panels, work};
use crate::alloc::Spec;
use crate::base::Progress;
use crate::engine::{EngineError, Run, Setup, SetupChoices};
use crate::format::{FileStamp, Limits};
use crate::record::DetachedJob;
use crate::report::quiz::AnswerSheetJson;

/// What the command line asked for.
#[derive(Clone, Default)]
pub struct Preferences {
    pub theme: Theme,
    pub limits: Limits,
    /// For the first file only.
    pub choices: SetupChoices,
    /// Whether the start screen shows what earlier runs of the program left: scores, and steps that they could not save.
    pub remembers: bool,
    /// The other files of the same job.
    pub more_files: Vec<PathBuf>,
    /// A run to compare the first file with.
    pub baseline: Option<PathBuf>,
}

pub struct Inspector {
    pub(super) app: App,
    pub(super) theme: Theme,
    pub(super) limits: Limits,
    /// That of the last frame.
    pub(super) screen: Rect,
    /// What a click does where, as of the last frame.
    targets: Vec<ClickTarget<AppCommand>>,
    /// Keys that came while work was under way.
    typed_ahead: VecDeque<Event>,
    spelling: input::Spelling,
    /// The files that the words of the programs name, as they were when last looked at.
    program_files: HashMap<PathBuf, FileStamp>,
}

impl Inspector {
    /// With a file, it is not open until the work for that is done.
    pub fn new(file: Option<PathBuf>, preferences: Preferences) -> Self {
        let opening = file.map(|file| match &preferences.more_files[..] {
            [] => Work::Open { path: Some(file), choices: preferences.choices.clone() },
            more => Work::Gather(JobFiles::Paths([&[file], more].concat())),
        });
        Self::opening(opening, preferences)
    }

    pub fn following(job: DetachedJob, preferences: Preferences) -> Self {
        Self::opening(Some(Work::Gather(JobFiles::Own(job))), preferences)
    }

    fn opening(work: Option<Work>, preferences: Preferences) -> Self {
        let home = if preferences.remembers {
            Home::new(work::recovery::files(), work::scores::load())
        } else {
            Home::new(Vec::new(), Scores::default())
        };
        let program_files = stamps(&preferences.choices.programs).collect();
        Self {
            app: App::new(work, preferences.choices, preferences.baseline, home, input::help_pages),
            theme: preferences.theme,
            limits: preferences.limits,
            screen: Rect::new(0, 0, 120, 40),
            targets: Vec::new(),
            typed_ahead: VecDeque::new(),
            spelling: input::Spelling::default(),
            program_files,
        }
    }

    /// With its file opened on this thread.
    pub fn opened(file: Option<PathBuf>, preferences: Preferences) -> Result<Self, String> {
        let mut inspector = Self::new(file, preferences);
        inspector.do_work_here();
        match inspector.app.exit() {
            Some(Exit::Failed(error)) => Err(error.clone()),
            _ => Ok(inspector),
        }
    }

    /// At a position of a setup that no file is behind.
    pub fn at(setup: Setup, position: usize, progress: &Progress) -> Result<Self, EngineError> {
        Ok(Self::showing_revision(Revision::build(setup, progress)?, position))
    }

    #[cfg(any(test, fuzzing))]
    pub fn showing(run: Run) -> Self {
        let position = run.position();
        Self::showing_revision(Revision::of(run), position)
    }

    fn showing_revision(revision: Revision, position: usize) -> Self {
        let mut inspector = Self::new(Some(PathBuf::new()), Preferences::default());
        let handle = inspector.app.take_work().expect("a file is being opened");
        inspector.finish(&handle.progress, Ok(WorkOutcome::Opened { revision, files: Files::default() }));
        // A plan's run would go on to find its Packing, and take no command meanwhile.
        inspector.do_work_here();
        inspector.seek(position);
        inspector
    }

    #[cfg(any(test, fuzzing))]
    pub fn paste(&mut self, text: &str) {
        self.handle(Event::Paste(text.into()));
        self.do_work_here();
    }

    #[cfg(any(test, fuzzing))]
    pub fn has_overlay(&self) -> bool {
        self.app.has_overlay()
    }

    /// The run that is shown, if a file is open.
    pub fn run(&self) -> Option<&Run> {
        self.app.session().map(|session| session.run())
    }

    pub fn answer_sheets(&self) -> Vec<AnswerSheetJson> {
        self.app.answer_sheets()
    }

    pub fn seek(&mut self, position: usize) {
        self.app.apply(AppCommand::time(TimeCommand::Seek(position)));
    }

    /// How many stages the last step has, if it is worth taking apart.
    pub fn stage_count(&self) -> usize {
        self.app.session().map_or(0, |session| session.revision().stage_count())
    }

    /// With `None`, the whole step.
    pub fn show_stage(&mut self, index: usize) {
        self.app.apply(AppCommand::time(TimeCommand::ToStage(index)));
    }

    /// Presses each key that a word names, or types a whole `:` or `/` line. Any work is done on this thread.
    pub fn perform(&mut self, input: &str) -> Result<(), String> {
        let mut keys: Vec<KeyEvent> = Vec::new();
        if input.starts_with([':', '/']) && input.len() > 1 {
            keys.extend(input.chars().map(|letter| KeyEvent::from(KeyCode::Char(letter))));
            keys.push(KeyCode::Enter.into());
        } else {
            for word in input.split_whitespace() {
                keys.push(input::keys::parse(word).ok_or(format!("`{word}` is not a key"))?);
            }
        }
        for key in keys {
            self.handle(Event::Key(key));
            self.do_work_here();
        }
        Ok(())
    }

    pub fn picture(&mut self, width: u16, height: u16) -> RenderedFrame {
        let mut buffer = Buffer::empty(Rect::new(0, 0, width, height));
        self.draw(&mut buffer);
        RenderedFrame::new(buffer, self.theme.colour_mode)
    }

    /// The error says why there is no such panel now.
    pub fn picture_of(&self, panel: Panel, width: u16, height: u16) -> Result<RenderedFrame, &'static str> {
        let mut buffer = Buffer::empty(Rect::new(0, 0, width, height));
        if let Some(session) = self.app.session().filter(|_| panel == Panel::Packing) {
            session.revision().packings().find(&session.packed_lanes(), &Progress::default());
        }
        panels::draw_alone(panel, &self.app, self.theme, &mut buffer)?;
        Ok(RenderedFrame::new(buffer, self.theme.colour_mode))
    }

    pub(super) fn draw(&mut self, buffer: &mut Buffer) {
        let drawn = panels::draw(&self.app, self.theme, buffer);
        self.screen = buffer.area;
        self.targets = drawn.targets;
        self.app.fit(drawn.fitted);
    }

    pub(super) fn handle(&mut self, event: Event) {
        if let Event::Key(key) = event {
            if key.kind == KeyEventKind::Release {
                return;
            }
            if let Some(command) = input::urgent_command(key) {
                self.typed_ahead.clear();
                return self.app.apply(command);
            }
        }
        let Some(commands) = input::commands(&event, &self.app, &self.targets) else { return };
        // Only a key that stops the work gets through to it. Behind other waiting keys, a `q` may be a letter of a name.
        let stops_work = self.app.shows_progress() && !commands.is_empty() && self.typed_ahead.is_empty();
        if self.app.is_busy() && !(stops_work && event.is_key()) {
            if event.is_key() {
                self.typed_ahead.push_back(event);
            }
            return;
        }
        self.app.dismiss_message();
        if let Some(start) = event.as_key_event().and_then(|key| self.spelling.see(key, &commands, &self.app)) {
            return self.app.type_instead(&start.letters, start.before);
        }
        for command in commands {
            self.app.apply(command);
        }
        match self.app.take_share_request().map(|request| self.share(request)) {
            Some(Ok(work)) => self.app.start(work),
            Some(Err(error)) => self.app.warn(error),
            None => {}
        }
    }

    /// Takes the result of work, and then the keys that waited for it.
    pub(super) fn finish(&mut self, progress: &Arc<Progress>, result: Result<WorkOutcome, String>) {
        // Keys that were typed on the belief that the work would succeed must not answer a question that it raises.
        let went_as_hoped = !matches!(result, Err(_) | Ok(WorkOutcome::NotSaved { .. }));
        self.app.finish(progress, result);
        if !went_as_hoped && !self.app.is_busy() {
            self.typed_ahead.clear();
        }
        while !self.app.is_busy()
            && self.app.exit().is_none()
            && let Some(event) = self.typed_ahead.pop_front()
        {
            self.handle(event);
        }
    }

    pub(super) fn do_work_here(&mut self) {
        while let Some(handle) = self.app.take_work() {
            let result = work::perform(handle.work, self.limits, &handle.progress);
            self.finish(&handle.progress, result);
        }
    }

    /// Reads the file again if it has been written to, or a program has. Returns whether it does.
    pub(super) fn reload_if_changed(&mut self) -> bool {
        let Some(session) = self.app.session().filter(|_| !self.app.has_overlay()) else { return false };
        let now = session.files().source.as_deref().and_then(FileStamp::of);
        let mut has_changed = now.is_some() && now != session.files().seen;
        for (path, stamp) in stamps(&session.run().setup.choices.programs) {
            has_changed |= self.program_files.insert(path, stamp).is_some_and(|old| old != stamp);
        }
        if has_changed {
            self.app.apply(AppCommand::change(ChangeCommand::Reload(now)));
        }
        has_changed
    }
}

/// Of each word of the programs that names a file.
fn stamps(programs: &[Spec]) -> impl Iterator<Item = (PathBuf, FileStamp)> {
    let files = programs.iter().flat_map(Spec::paths).filter(|path| path.is_file());
    files.filter_map(|path| FileStamp::of(&path).map(|stamp| (path, stamp)))
}
