//! The whole of the inspector's state: which screen is up, and what lies over it.

mod outcomes;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use super::overlay::{Busy, Confirmation, ConfirmedAction};
use super::session::Effect;
use super::*;
use crate::base::Progress;
use crate::engine::SetupChoices;
use crate::record::DetachedJob;
use crate::report::quiz::AnswerSheetJson;
use crate::report::{Paragraph, Tone};
use crate::workload::SourceLine;

pub struct App {
    screen: Screen,
    overlay: Overlay,
    /// Kept while a file is open, so that its cursor stays where it was.
    home: Home,
    message: Option<Paragraph>,
    /// One for each time that a file was opened and any of its questions answered.
    answer_sheets: Vec<AnswerSheetJson>,
    card: CardReadings,
    /// The lines typed so far, each with its `:` or `/`.
    history: Vec<String>,
    /// What the command line chose. It is for the first file only, but for its programs.
    first_choices: SetupChoices,
    /// Likewise, the other run to compare it with.
    first_baseline: Option<PathBuf>,
    job: Option<DetachedJob>,
    help: fn() -> Vec<Page>,
    handle: Option<WorkHandle>,
    wants_suspend: bool,
    wants_editor: Option<SourceLine>,
    wants_to_share: Option<ShareRequest>,
    exit: Option<Exit>,
}

pub enum Screen {
    /// The file on the command line is not open yet. If it fails to, the program ends.
    Starting,
    Home,
    Session(Box<Session>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exit {
    Quit,
    /// And stop the job that we started.
    StopJob,
    /// By a signal or a second Ctrl-C, with no chance to save.
    Interrupted,
    /// The file on the command line did not open.
    Failed(String),
}

/// Reading.
impl App {
    pub fn screen(&self) -> &Screen {
        &self.screen
    }

    pub fn session(&self) -> Option<&Session> {
        match &self.screen {
            Screen::Session(session) => Some(session),
            Screen::Starting | Screen::Home => None,
        }
    }

    pub fn overlay(&self) -> &Overlay {
        &self.overlay
    }

    pub fn home(&self) -> &Home {
        &self.home
    }

    pub fn message(&self) -> Option<&Paragraph> {
        self.message.as_ref()
    }

    pub fn card(&self) -> &CardReadings {
        &self.card
    }

    /// With a blank one for the file that is open, if none of its questions is answered.
    pub fn answer_sheets(&self) -> Vec<AnswerSheetJson> {
        let blank = self.session().filter(|session| session.answers_given() == 0).and_then(Session::answer_sheet);
        self.answer_sheets.iter().cloned().chain(blank).collect()
    }

    pub fn exit(&self) -> Option<&Exit> {
        self.exit.as_ref()
    }

    pub fn is_busy(&self) -> bool {
        matches!(self.overlay, Overlay::Busy(_))
    }

    pub fn has_overlay(&self) -> bool {
        !matches!(self.overlay, Overlay::None)
    }

    /// Whether the user can see that work is under way.
    pub fn shows_progress(&self) -> bool {
        matches!(&self.overlay, Overlay::Busy(busy) if busy.has_lasted() || matches!(self.screen, Screen::Starting))
    }
}

/// Changing.
impl App {
    /// On the start screen, or else about to do the work that opens something.
    pub fn new(
        opening: Option<Work>,
        first_choices: SetupChoices,
        first_baseline: Option<PathBuf>,
        home: Home,
        help: fn() -> Vec<Page>,
    ) -> Self {
        let mut app = Self {
            screen: Screen::Home,
            overlay: Overlay::None,
            home,
            message: None,
            answer_sheets: Vec::new(),
            card: CardReadings::default(),
            history: Vec::new(),
            first_choices,
            first_baseline,
            job: if let Some(Work::Gather(JobFiles::Own(job))) = &opening { Some(job.clone()) } else { None },
            help,
            handle: None,
            wants_suspend: false,
            wants_editor: None,
            wants_to_share: None,
            exit: None,
        };
        if let Some(work) = opening {
            app.screen = Screen::Starting;
            app.carry_out(ConfirmedAction::Start(Box::new(work)));
        }
        app
    }

    /// A command for a part that is not up does nothing.
    pub fn apply(&mut self, command: AppCommand) {
        if let Err(error) = self.try_apply(command) {
            self.complain(error, None);
        }
    }

    /// The letters since a bookmark were the start of a step, and not keys.
    pub fn type_instead(&mut self, letters: &str, before: Bookmark) {
        if let Screen::Session(session) = &mut self.screen {
            session.return_to(before);
            self.raise(Overlay::Prompt(Prompt::new(&format!(":{letters}"))));
        }
    }

    /// The user has moved on from the last message.
    pub fn dismiss_message(&mut self) {
        self.message = None;
    }

    /// The work that waits for a thread.
    pub fn take_work(&mut self) -> Option<WorkHandle> {
        self.handle.take()
    }

    pub fn take_unsaved_scores(&mut self) -> Option<Scores> {
        self.home.take_unsaved_scores()
    }

    pub fn take_effect_to_suspend(&mut self) -> bool {
        std::mem::take(&mut self.wants_suspend)
    }

    pub fn take_line_to_edit(&mut self) -> Option<SourceLine> {
        self.wants_editor.take()
    }

    /// It takes the panels to draw that, so it comes back through [`Self::start`].
    pub fn take_share_request(&mut self) -> Option<ShareRequest> {
        self.wants_to_share.take()
    }

    pub fn start(&mut self, work: Work) {
        self.carry_out(ConfirmedAction::Start(Box::new(work)));
    }

    pub fn warn(&mut self, error: String) {
        self.complain(error, None);
    }

    pub fn hear(&mut self, news: CardNews) {
        if let Some(warning) = self.card.hear(news) {
            self.message = Some(Tone::Warning.says(warning));
        }
    }

    /// Takes over how far the last frame could really scroll and zoom.
    pub fn fit(&mut self, fitted: ViewLimits) {
        if let (Overlay::Pager(pager), Some(line)) = (&mut self.overlay, fitted.pager_scroll) {
            pager.scroll_to(line);
        } else if let Screen::Session(session) = &mut self.screen {
            session.fit(fitted);
        }
    }

    /// A signal has come, or the terminal is gone.
    pub fn end_now(&mut self) {
        self.exit = Some(Exit::Interrupted);
    }

    fn try_apply(&mut self, command: AppCommand) -> Result<(), String> {
        match command {
            AppCommand::Quit => self.leave("Quit", ConfirmedAction::Quit),
            AppCommand::Interrupt => self.interrupt(),
            AppCommand::Suspend => self.wants_suspend = true,
            AppCommand::Escape => self.back_out(),
            AppCommand::Help => self.raise(Overlay::Pager(Pager::new((self.help)()))),
            AppCommand::Prompt(text) => self.raise(Overlay::Prompt(Prompt::new(&text))),
            AppCommand::Open(path) => self.open(Some(path)),
            AppCommand::Paste(text) => self.carry_out(ConfirmedAction::Start(Box::new(Work::Paste(text)))),
            AppCommand::Close => match &self.overlay {
                Overlay::Pager(pager) if pager.is_the_file => self.carry_out(ConfirmedAction::Quit),
                _ => self.back_out(),
            },
            AppCommand::Sandbox => self.open(None),
            AppCommand::Confirm => self.confirm(),
            AppCommand::Leave { stops_job } => {
                if matches!(self.overlay, Overlay::Leaving) {
                    self.exit = Some(if stops_job { Exit::StopJob } else { Exit::Quit });
                }
            }
            AppCommand::Ranks(command) => self.among_ranks(command)?,
            AppCommand::Line(command) => self.in_line(command),
            AppCommand::Follow => {
                if let Overlay::Pager(pager) = &self.overlay
                    && let Some(position) = pager.pages()[pager.current()].leads_to
                {
                    self.overlay = Overlay::None;
                    return self.try_apply(AppCommand::time(TimeCommand::Seek(position)));
                }
            }
            AppCommand::Pager(command) => {
                if let Overlay::Pager(pager) = &mut self.overlay {
                    pager.apply(command);
                }
            }
            AppCommand::Menu(command) => {
                if let (Screen::Home, Overlay::None) = (&self.screen, &self.overlay)
                    && let Some(opening) = self.home.apply(command)
                {
                    return self.try_apply(opening);
                }
            }
            AppCommand::Popup(command) => {
                if let Overlay::Popup(popup) = &mut self.overlay
                    && let Some(chosen) = popup.apply(command)
                {
                    self.overlay = Overlay::None;
                    return self.try_apply(chosen);
                }
            }
            AppCommand::Share(request) => self.wants_to_share = Some(request),
            AppCommand::Session(command) => match (&mut self.screen, &self.overlay) {
                (Screen::Session(session), Overlay::None) => {
                    let answers = session.answers_given();
                    let effect = session.apply(command)?;
                    if session.answers_given() > answers {
                        self.answer_sheets.pop_if(|_| answers > 0);
                        self.answer_sheets.extend(session.answer_sheet());
                    }
                    if let Some(lesson) = session.lesson_in_hand() {
                        self.home.note_score(lesson, session.score());
                    }
                    self.grant(effect);
                    self.contents();
                }
                (Screen::Home, Overlay::None) => return Err("Open a file or the sandbox first.".into()),
                _ => {}
            },
        }
        Ok(())
    }

    fn among_ranks(&mut self, command: RanksCommand) -> Result<(), String> {
        let session = self.session().ok_or("Open a file first.")?;
        let ranks =
            session.files().several_ranks().ok_or("There are no other ranks. Open their folder to see them all.")?;
        let count = ranks.rows.len();
        match (command, &self.overlay) {
            (RanksCommand::Show, _) => self.raise(Overlay::Ranks(session.rank_row().unwrap_or(0))),
            (RanksCommand::Choose(way), &Overlay::Ranks(chosen)) => {
                self.overlay = Overlay::Ranks(way.turn(Some(chosen), count))
            }
            (RanksCommand::Enter(row), &Overlay::Ranks(chosen)) => {
                let work = Work::Enter { files: session.files().clone(), row: row.unwrap_or(chosen).min(count - 1) };
                self.leave("Leave", ConfirmedAction::Start(Box::new(work)));
            }
            (RanksCommand::Choose(_) | RanksCommand::Enter(_), _) => {}
        }
        Ok(())
    }

    /// Puts up an overlay in place of the one that is there. Work that was under way is cancelled.
    fn raise(&mut self, overlay: Overlay) {
        if let Overlay::Busy(busy) = std::mem::replace(&mut self.overlay, overlay) {
            busy.progress.cancel();
            self.handle = None;
            if let Screen::Starting = self.screen {
                self.screen = Screen::Home;
            }
        }
    }

    fn say(&mut self, text: String) {
        self.message = Some(Tone::Good.says(text));
    }

    /// The error of a typed line is shown with the line, so that it can be mended.
    fn complain(&mut self, error: String, line: Option<String>) {
        tracing::warn!(error);
        match (line, &self.screen) {
            (Some(line), _) => self.raise(Overlay::Prompt(Prompt::new(&line).with_error(error))),
            (None, Screen::Starting) => self.exit = Some(Exit::Failed(error)),
            (None, _) => self.message = Some(Tone::Warning.says(error)),
        }
    }

    fn in_line(&mut self, command: LineCommand) {
        let Overlay::Prompt(prompt) = &mut self.overlay else { return };
        let meaning = match command {
            LineCommand::Edit(edit) => return prompt.edit(edit, &self.history),
            LineCommand::Submit(meaning) => meaning,
        };
        let line = prompt.whole_line();
        self.overlay = Overlay::None;
        self.history.retain(|earlier| *earlier != line);
        self.history.push(line.clone());
        if let Err(error) = meaning.and_then(|command| self.try_apply(*command)) {
            self.complain(error, Some(line));
        } else if let Overlay::Busy(busy) = &mut self.overlay {
            busy.line = Some(line);
        }
    }

    fn grant(&mut self, effect: Effect) {
        match effect {
            Effect::Nothing => {}
            Effect::Say(text) => self.say(text),
            Effect::Prompt(text) => self.raise(Overlay::Prompt(Prompt::new(&text))),
            Effect::Popup(popup) => self.raise(Overlay::Popup(popup)),
            Effect::OpenEditor(line) => self.wants_editor = Some(line),
            Effect::Start(work) => self.carry_out(ConfirmedAction::Start(work)),
            Effect::Leave(work) => self.leave("Leave", ConfirmedAction::Start(work)),
        }
    }

    /// A packing that is shown but not yet found takes a replay, which is too slow for a frame.
    fn contents(&mut self) {
        if let Some(work) = self.session().filter(|_| !self.has_overlay()).and_then(Session::packing_work) {
            self.carry_out(ConfirmedAction::Start(Box::new(work)));
        }
    }

    fn open(&mut self, path: Option<PathBuf>) {
        let work = Work::Open { path, choices: self.first_choices.clone() };
        self.leave("Leave", ConfirmedAction::Start(Box::new(work)));
    }

    /// Does something that ends the session, but asks first if that would lose changes.
    fn leave(&mut self, verb: &str, intent: ConfirmedAction) {
        if self.session().is_some_and(Session::has_unsaved_changes) {
            self.ask(format!("{verb}, and lose your changes? `:save FILE` keeps them."), intent);
        } else if self.session().and_then(Session::unsaved).is_some() {
            self.ask(format!("{verb}, and lose your changes from before the reload? `u` brings them back."), intent);
        } else {
            self.carry_out(intent);
        }
    }

    fn ask(&mut self, text: String, if_yes: ConfirmedAction) {
        self.raise(Overlay::Confirmation(Confirmation { text, if_yes }));
    }

    fn confirm(&mut self) {
        match std::mem::replace(&mut self.overlay, Overlay::None) {
            Overlay::Confirmation(question) => self.carry_out(question.if_yes),
            other => self.overlay = other,
        }
    }

    fn carry_out(&mut self, intent: ConfirmedAction) {
        match intent {
            ConfirmedAction::Quit if self.job.as_ref().is_some_and(|job| job.ending().is_none()) => {
                self.raise(Overlay::Leaving)
            }
            ConfirmedAction::Quit => {
                self.raise(Overlay::None);
                self.exit = Some(Exit::Quit);
            }
            ConfirmedAction::GoHome => self.screen = Screen::Home,
            ConfirmedAction::Start(work) => {
                let progress = Arc::new(Progress::default());
                self.raise(Overlay::Busy(Busy { progress: progress.clone(), started: Instant::now(), line: None }));
                self.handle = Some(WorkHandle { work: *work, progress });
            }
        }
    }

    fn interrupt(&mut self) {
        match &self.overlay {
            Overlay::Prompt(_) | Overlay::Popup(_) => self.raise(Overlay::None),
            Overlay::Confirmation(Confirmation { if_yes: ConfirmedAction::Quit, .. }) => self.end_now(),
            Overlay::Leaving => self.exit = Some(Exit::Quit),
            Overlay::None | Overlay::Ranks(_) | Overlay::Confirmation(_) | Overlay::Pager(_) | Overlay::Busy(_) => {
                self.leave("Quit", ConfirmedAction::Quit)
            }
        }
    }

    fn back_out(&mut self) {
        if self.has_overlay() {
            return self.raise(Overlay::None);
        }
        let Screen::Session(session) = &mut self.screen else { return };
        if session.back_out() {
            return;
        }
        if session.files().is_external && session.unsaved().is_none() {
            self.ask("Close this file, and go to the start screen?".into(), ConfirmedAction::GoHome);
        } else {
            self.leave("Go to the start screen", ConfirmedAction::GoHome);
        }
    }
}
