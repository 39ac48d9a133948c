//! The real terminal: the event loop, and giving the terminal back however the loop ends.

use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::panic::{self, AssertUnwindSafe};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crossterm::event::{
    DisableBracketedPaste, DisableMouseCapture, EnableBracketedPaste, EnableMouseCapture, Event, MouseEventKind,
};
use crossterm::terminal::{
    Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode,
};
use crossterm::{cursor, execute};
use ratatui::backend::CrosstermBackend;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, timeout_at};

use super::draw::ColourMode;
use super::editor;
use super::inspector::Inspector;
use super::state::{AppCommand, Exit, Files, Session, TimeCommand, WorkOutcome};
use super::work::{self, CardLink, CardMessage, recovery, scores};
use crate::base::Progress;
use crate::engine::DeviceChoice;

const PROGRESS_TICK: Duration = Duration::from_millis(50);
const WATCH_TICK: Duration = Duration::from_millis(250);
/// The least pause before a running job is read again. It is longer if that takes long, to leave the machine to the job.
const REFRESH_TICK: Duration = Duration::from_millis(400);
/// As much as the main thread has, for deeply nested files.
const STACK: usize = 8 << 20;
/// However fast messages come, a frame is drawn after this many.
const MESSAGES_PER_FRAME: usize = 1000;

/// How long the thread that reads keys may keep the terminal from an editor.
const INPUT_TICK: Duration = Duration::from_millis(100);

/// Whoever holds it has the keys.
static KEYBOARD: Mutex<()> = Mutex::new(());
/// A lock is not fair, so without this the thread that reads keys would take it again and again.
static EDITOR_WANTS_KEYS: AtomicBool = AtomicBool::new(false);
/// What a panic said. It is printed once the terminal is back, where it can be read.
static PANIC: Mutex<String> = Mutex::new(String::new());

type Terminal = ratatui::Terminal<CrosstermBackend<io::BufWriter<io::Stdout>>>;

#[derive(Clone, Copy)]
pub struct TerminalOptions {
    pub device: DeviceChoice,
    /// Reload the file whenever it is saved.
    pub watch: bool,
    pub mouse: bool,
    /// Ask the terminal whether it is light or dark.
    pub ask_colour_mode: bool,
}

/// All that can wake the loop, but for the clock.
enum LoopMessage {
    Input(io::Result<Event>),
    /// The outer error is a panic of the work's thread.
    Done {
        progress: Arc<Progress>,
        result: Box<std::thread::Result<Result<WorkOutcome, String>>>,
    },
    /// A running job has been read again. The files are those that were shown when that began.
    Refreshed {
        asked_of: Box<Files>,
        result: Box<std::thread::Result<Result<WorkOutcome, String>>>,
        took: Duration,
    },
    Card(CardMessage),
    Signal,
}

struct EventLoop<'a> {
    inspector: &'a mut Inspector,
    card: &'a mut CardLink,
    options: TerminalOptions,
    sender: UnboundedSender<LoopMessage>,
    /// When play takes its next step.
    next_step: Option<Instant>,
    next_watch: Instant,
    /// `None` while a running job is being read again.
    next_refresh: Option<Instant>,
    needs_frame: bool,
}

pub fn run(inspector: &mut Inspector, options: TerminalOptions) -> Result<Exit, String> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(|error| error.to_string())?;
    let (sender, messages) = unbounded_channel();
    let card_sender = sender.clone();
    let mut card = CardLink::new(options.device, move |message| _ = card_sender.send(LoopMessage::Card(message)));
    let event_loop = EventLoop {
        inspector,
        card: &mut card,
        options,
        sender,
        next_step: None,
        next_watch: Instant::now(),
        next_refresh: Some(Instant::now()),
        needs_frame: true,
    };

    let usual_hook = panic::take_hook();
    panic::set_hook(Box::new(|info| {
        if let Ok(mut text) = PANIC.lock() {
            *text = format!("{info}\n{}", std::backtrace::Backtrace::capture());
        }
    }));
    let ending = panic::catch_unwind(AssertUnwindSafe(|| runtime.block_on(event_loop.serve(messages))));
    give_back();
    panic::set_hook(usual_hook);

    let app = &inspector.app;
    let has_asked = matches!(app.exit(), Some(Exit::Quit | Exit::StopJob));
    if let Some(setup) = app.session().and_then(Session::unsaved).filter(|_| !has_asked) {
        _ = match recovery::save(setup) {
            Ok(path) => writeln!(io::stderr(), "Your unsaved steps are in {}", path.display()),
            Err(error) => writeln!(io::stderr(), "Your unsaved steps could not be kept: {error}"),
        };
    }
    card.release();
    match (ending, app.exit()) {
        (Err(_), _) => {
            let said = PANIC.lock().map(|text| text.clone()).unwrap_or_default();
            Err(format!("this is a bug in vramscope {}: it {said}", env!("CARGO_PKG_VERSION")))
        }
        (Ok(Err(error)), _) => Err(format!("the terminal failed: {error}")),
        (Ok(Ok(())), Some(Exit::Failed(error))) => Err(error.clone()),
        (Ok(Ok(())), exit) => Ok(exit.cloned().unwrap_or(Exit::Quit)),
    }
}

impl EventLoop<'_> {
    async fn serve(mut self, mut messages: UnboundedReceiver<LoopMessage>) -> io::Result<()> {
        forward_signals(&self.sender)?;
        // Dropping a terminal that is gone would panic as it complains.
        let mut terminal = ManuallyDrop::new(take_over(self.options.mouse)?);
        self.start_work();
        terminal.draw(|frame| self.inspector.draw(frame.buffer_mut()))?;
        // The answer comes as input, so this must be over before anything else reads that.
        if self.options.ask_colour_mode && is_terminal_light() {
            self.inspector.theme.colour_mode = ColourMode::Light;
        }
        forward_input(self.sender.clone());

        while self.inspector.app.exit().is_none() {
            if self.inspector.app.take_effect_to_suspend() {
                give_back();
                #[cfg(unix)]
                signal_hook::low_level::emulate_default_handler(signal_hook::consts::SIGTSTP)?;
                *terminal = take_over(self.options.mouse)?;
            }
            match self.inspector.app.take_line_to_edit().map(|line| editor::command(&line)) {
                Some(Ok(command)) => *terminal = self.lend_terminal(command)?,
                Some(Err(error)) => self.inspector.app.warn(error),
                None => {}
            }
            self.start_work();
            if let Some(news) = self.card.follow(self.inspector.run()) {
                self.inspector.app.hear(news);
            }
            if std::mem::take(&mut self.needs_frame) {
                terminal.draw(|frame| self.inspector.draw(frame.buffer_mut()))?;
            }
            let first = match self.next_deadline() {
                Some(deadline) => timeout_at(deadline, messages.recv()).await.ok().flatten(),
                None => messages.recv().await,
            };
            // Keys that repeat faster than frames are drawn must not pile up.
            let waiting = std::iter::from_fn(|| messages.try_recv().ok());
            for message in first.into_iter().chain(waiting).take(MESSAGES_PER_FRAME) {
                if self.inspector.app.exit().is_none() {
                    self.take(message)?;
                }
            }
            self.heed_the_clock();
            if let Some(Err(error)) = self.inspector.app.take_unsaved_scores().map(|latest| scores::save(&latest)) {
                tracing::warn!(%error, "the scores could not be saved");
            }
        }
        Ok(())
    }

    fn lend_terminal(&mut self, mut editor: Command) -> io::Result<Terminal> {
        EDITOR_WANTS_KEYS.store(true, Ordering::Relaxed);
        let _keyboard = KEYBOARD.lock();
        EDITOR_WANTS_KEYS.store(false, Ordering::Relaxed);
        give_back();
        // Our own standard input may be the file.
        if let Ok(keys) = std::fs::File::open("/dev/tty") {
            editor.stdin(keys);
        }
        if let Err(error) = editor.status() {
            self.inspector.app.warn(format!("cannot run {}: {error}", editor.get_program().display()));
        }
        take_over(self.options.mouse)
    }

    fn take(&mut self, message: LoopMessage) -> io::Result<()> {
        match message {
            LoopMessage::Input(Ok(Event::Mouse(mouse))) if mouse.kind == MouseEventKind::Moved => return Ok(()),
            LoopMessage::Input(event) => self.inspector.handle(event?),
            LoopMessage::Done { progress, result } => match *result {
                Ok(result) => self.inspector.finish(&progress, result),
                Err(cause) => panic::resume_unwind(cause),
            },
            LoopMessage::Refreshed { asked_of, result, took } => {
                self.next_refresh = Some(Instant::now() + REFRESH_TICK.max(2 * took));
                self.inspector.app.take_refresh(&asked_of, result.unwrap_or_else(|cause| panic::resume_unwind(cause)));
            }
            LoopMessage::Card(message) => {
                if let Some(news) = self.card.open(message) {
                    self.inspector.app.hear(news);
                }
            }
            LoopMessage::Signal => self.inspector.app.end_now(),
        }
        self.needs_frame = true;
        Ok(())
    }

    /// With none, the loop sleeps until a message comes.
    fn next_deadline(&mut self) -> Option<Instant> {
        let app = &self.inspector.app;
        let now = Instant::now();
        let dwell = app.session().and_then(Session::dwell).filter(|_| !app.has_overlay());
        self.next_step = dwell.map(|dwell| self.next_step.unwrap_or(now + dwell));
        let next_progress = app.is_busy().then_some(now + PROGRESS_TICK);
        let next_refresh = self.next_refresh.filter(|_| app.refresh_work().is_some());
        [self.next_step, next_progress, next_refresh, self.options.watch.then_some(self.next_watch)]
            .into_iter()
            .flatten()
            .min()
    }

    fn heed_the_clock(&mut self) {
        let now = Instant::now();
        if self.next_step.take_if(|due| *due <= now).is_some()
            && self.inspector.app.session().and_then(Session::dwell).is_some()
        {
            self.inspector.app.apply(AppCommand::time(TimeCommand::PlayOn));
            self.needs_frame = true;
        }
        if self.options.watch && self.next_watch <= now {
            self.next_watch = now + WATCH_TICK;
            self.needs_frame |= self.inspector.reload_if_changed();
        }
        if self.next_refresh.is_some_and(|due| due <= now) {
            self.start_refresh();
        }
        self.needs_frame |= self.inspector.app.is_busy();
    }

    fn start_refresh(&mut self) {
        let app = &self.inspector.app;
        let Some((work, session)) = app.refresh_work().zip(app.session()) else { return };
        let asked_of = Box::new(session.files().clone());
        let sender = self.sender.clone();
        let limits = self.inspector.limits;
        let spawned = std::thread::Builder::new().stack_size(STACK).spawn(move || {
            let started = Instant::now();
            let result = panic::catch_unwind(AssertUnwindSafe(|| work::perform(work, limits, &Progress::default())));
            _ = sender.send(LoopMessage::Refreshed { asked_of, result: Box::new(result), took: started.elapsed() });
        });
        self.next_refresh = spawned.is_err().then(|| Instant::now() + REFRESH_TICK);
    }

    fn start_work(&mut self) {
        let Some(handle) = self.inspector.app.take_work() else { return };
        let progress = handle.progress.clone();
        let sender = self.sender.clone();
        let limits = self.inspector.limits;
        let spawned = std::thread::Builder::new().stack_size(STACK).spawn(move || {
            let result = panic::catch_unwind(AssertUnwindSafe(|| work::perform(handle.work, limits, &handle.progress)));
            _ = sender.send(LoopMessage::Done { progress: handle.progress, result: Box::new(result) });
        });
        if let Err(error) = spawned {
            self.inspector.finish(&progress, Err(format!("cannot start a thread: {error}")));
        }
    }
}

fn take_over(mouse: bool) -> io::Result<Terminal> {
    enable_raw_mode()?;
    execute!(io::stdout(), EnterAlternateScreen, Clear(ClearType::All), EnableBracketedPaste)?;
    if mouse {
        execute!(io::stdout(), EnableMouseCapture)?;
    }
    Terminal::new(CrosstermBackend::new(io::BufWriter::with_capacity(1 << 16, io::stdout())))
}

/// The terminal may be gone, so errors are of no interest.
fn give_back() {
    _ = execute!(io::stdout(), DisableMouseCapture, DisableBracketedPaste, LeaveAlternateScreen, cursor::Show);
    _ = disable_raw_mode();
}

fn is_terminal_light() -> bool {
    terminal_colorsaurus::theme_mode(Default::default())
        .is_ok_and(|mode| mode == terminal_colorsaurus::ThemeMode::Light)
}

/// The thread ends with the process, or when the terminal fails.
fn forward_input(sender: UnboundedSender<LoopMessage>) {
    std::thread::spawn(move || {
        loop {
            while EDITOR_WANTS_KEYS.load(Ordering::Relaxed) {
                std::thread::yield_now();
            }
            let keyboard = KEYBOARD.lock();
            let event = match crossterm::event::poll(INPUT_TICK) {
                Ok(false) => continue,
                Ok(true) => crossterm::event::read(),
                Err(error) => Err(error),
            };
            drop(keyboard);
            let has_failed = event.is_err();
            if sender.send(LoopMessage::Input(event)).is_err() || has_failed {
                return;
            }
        }
    });
}

/// Makes a message of each signal that asks the program to end.
fn forward_signals(sender: &UnboundedSender<LoopMessage>) -> io::Result<()> {
    #[cfg(unix)]
    let signals = {
        use tokio::signal::unix::{SignalKind, signal};
        [SignalKind::terminate(), SignalKind::hangup(), SignalKind::interrupt(), SignalKind::quit()].map(signal)
    };
    #[cfg(not(unix))]
    let signals = [tokio::signal::windows::ctrl_close()];
    for signal in signals {
        let mut signal = signal?;
        let sender = sender.clone();
        tokio::spawn(async move {
            signal.recv().await;
            _ = sender.send(LoopMessage::Signal);
        });
    }
    Ok(())
}
