//! The real terminal: the event loop, and giving the terminal back however the loop ends.

use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Mutex;
use std::time::Duration;

use crossterm::event::{
    DisableBracketedPaste, DisableMouseCapture, EnableBracketedPaste, EnableMouseCapture, Event, EventStream,
    MouseEventKind,
};
use crossterm::terminal::{
    Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode,
};
use crossterm::{cursor, execute};
use futures_util::{FutureExt, StreamExt};
use ratatui::backend::CrosstermBackend;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::{Instant, interval, sleep, sleep_until};

use super::app::{App, Exit, Update};
use super::recovery;
use super::theme::Shade;

const PROGRESS_TICK: Duration = Duration::from_millis(50);
const WATCH_TICK: Duration = Duration::from_millis(250);

/// What a panic said. It is printed once the terminal is back, where it can be read.
static PANIC: Mutex<String> = Mutex::new(String::new());

type Terminal = ratatui::Terminal<CrosstermBackend<io::BufWriter<io::Stdout>>>;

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

/// With `ask_shade`, the terminal is asked whether it is light or dark.
pub fn run(mut app: App, mouse: bool, ask_shade: bool) -> Result<(), String> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(|error| error.to_string())?;
    let usual_hook = panic::take_hook();
    panic::set_hook(Box::new(|info| {
        PANIC.lock().iter_mut().for_each(|text| **text = format!("{info}\n{}", std::backtrace::Backtrace::capture()))
    }));
    let ending = panic::catch_unwind(AssertUnwindSafe(|| runtime.block_on(serve(&mut app, mouse, ask_shade))));
    give_back();
    panic::set_hook(usual_hook);

    if let Some(session) =
        app.session.as_ref().filter(|session| session.has_unsaved_steps() && app.exit != Some(Exit::Quit))
    {
        _ = match recovery::save(session) {
            Ok(path) => writeln!(io::stderr(), "Your unsaved steps are in {}", path.display()),
            Err(error) => writeln!(io::stderr(), "Your unsaved steps could not be kept: {error}"),
        };
    }
    app.card.release();
    match (ending, app.exit) {
        (Err(_), _) => Err(format!(
            "this is a bug in vramscope {}: it {}",
            env!("CARGO_PKG_VERSION"),
            PANIC.lock().map(|text| text.clone()).unwrap_or_default()
        )),
        (Ok(Err(error)), _) => Err(format!("the terminal failed: {error}")),
        (_, Some(Exit::Failed(error))) => Err(error),
        _ => Ok(()),
    }
}

async fn serve(app: &mut App, mouse: bool, ask_shade: bool) -> io::Result<()> {
    let mut ended = std::pin::pin!(termination()?);
    let (sender, mut updates) = unbounded_channel();
    // Dropping a terminal that is gone would panic as it complains.
    let mut terminal = std::mem::ManuallyDrop::new(take_over(mouse)?);
    app.is_settled = app.job.is_none();
    start_job(app, &sender);
    terminal.draw(|frame| app.draw(frame.buffer_mut()))?;
    if ask_shade
        && terminal_colorsaurus::theme_mode(Default::default())
            .is_ok_and(|mode| mode == terminal_colorsaurus::ThemeMode::Light)
    {
        app.settings.theme.shade = Shade::Light;
    }
    let mut events = EventStream::new();
    let (mut next_step, mut watch, mut is_stale) = (None, interval(WATCH_TICK), true);
    while app.exit.is_none() {
        if std::mem::take(&mut app.wants_suspend) {
            give_back();
            #[cfg(unix)]
            signal_hook::low_level::emulate_default_handler(signal_hook::consts::SIGTSTP)?;
            *terminal = take_over(mouse)?;
        }
        start_job(app, &sender);
        app.card.follow(app.session.as_ref().map(|session| &session.run), app.settings.device, &sender);
        if std::mem::replace(&mut is_stale, true) {
            terminal.draw(|frame| app.draw(frame.buffer_mut()))?;
        }
        let dwell = app
            .session
            .as_ref()
            .and_then(|session| session.dwell())
            .filter(|_| app.job.is_none() && app.prompt.is_none());
        next_step = dwell.map(|dwell| next_step.unwrap_or(Instant::now() + dwell));
        tokio::select! {
            biased;
            () = &mut ended => app.exit = Some(Exit::Interrupted),
            event = events.next() => {
                let mut event = event.unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()))?;
                is_stale = false;
                // Keys that repeat faster than frames are drawn must not pile up.
                loop {
                    is_stale |= !matches!(event, Event::Mouse(mouse) if mouse.kind == MouseEventKind::Moved);
                    app.handle(event);
                    if app.exit.is_some() || !crossterm::event::poll(Duration::ZERO)? {
                        break;
                    }
                    event = crossterm::event::read()?;
                }
            }
            Some(update) = updates.recv() => update(app),
            () = sleep_until(next_step.unwrap_or_else(Instant::now)), if next_step.is_some() => {
                next_step = None;
                app.session.iter_mut().for_each(|session| session.play_on());
            }
            () = sleep(PROGRESS_TICK), if app.job.is_some() => {}
            _ = watch.tick(), if app.settings.watch && app.job.is_none() => is_stale = app.reload_if_changed(),
        }
    }
    Ok(())
}

fn start_job(app: &mut App, updates: &UnboundedSender<Update>) {
    /// As much as the main thread has, for deeply nested files.
    const STACK: usize = 8 << 20;
    if let Some(work) = app.job.as_mut().and_then(|job| job.work.take()) {
        let updates = updates.clone();
        let spawned = std::thread::Builder::new().stack_size(STACK).spawn(move || {
            _ = updates.send(
                panic::catch_unwind(AssertUnwindSafe(work))
                    .unwrap_or_else(|cause| Box::new(|_| panic::resume_unwind(cause))),
            );
        });
        if let Err(error) = spawned {
            app.job = None;
            app.complain(format!("cannot start a thread: {error}"));
        }
    }
}

/// Listens from the call on, not from the first poll.
#[cfg(unix)]
fn termination() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let kinds = [SignalKind::terminate(), SignalKind::hangup(), SignalKind::interrupt(), SignalKind::quit()];
    let signals = kinds.into_iter().map(signal).collect::<io::Result<Vec<_>>>()?;
    Ok(futures_util::future::select_all(
        signals.into_iter().map(|mut signal| async move { signal.recv().await }.boxed()),
    )
    .map(drop))
}

#[cfg(not(unix))]
fn termination() -> io::Result<impl Future<Output = ()>> {
    let mut closed = tokio::signal::windows::ctrl_close()?;
    Ok(async move { closed.recv().await }.map(drop))
}
