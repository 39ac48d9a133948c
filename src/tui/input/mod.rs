//! Turns keys, clicks and typed lines into commands. The overlay that is up decides what each one means.

mod completion;
mod help;
pub mod keys;
mod line;
mod spelling;

pub use completion::choices;
use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
pub use help::pages as help_pages;
use keys::KeyContext;
#[cfg(any(test, fuzzing))]
pub use line::touches_files;
pub use line::usage;
use ratatui::layout::Position;
pub use spelling::Spelling;

use super::draw::ClickTarget;
use super::state::*;
use crate::workload::Question;

/// The parts of the key table that apply now, the most particular first.
pub fn contexts(app: &App) -> &'static [KeyContext] {
    match (app.overlay(), app.session().map(Session::question)) {
        (Overlay::Prompt(_), _) => &[],
        (Overlay::Confirmation(_), _) => &[KeyContext::Confirming],
        (Overlay::Leaving, _) => &[KeyContext::Leaving],
        (Overlay::Ranks(_), _) => &[KeyContext::AmongRanks, KeyContext::Always],
        (Overlay::Pager(_), _) => &[KeyContext::Reading],
        (Overlay::Popup(popup), _) if popup.kind == PopupKind::Jumps => &[KeyContext::AmongJumps, KeyContext::InPopup],
        (Overlay::Popup(_), _) => &[KeyContext::AmongWhatIfs, KeyContext::InPopup],
        (Overlay::Busy(_), _) if app.shows_progress() => &[KeyContext::Waiting],
        (_, None) => &[KeyContext::Home, KeyContext::Always],
        (_, Some(None)) => match app.session().map(|session| session.view().focus) {
            Some(Panel::Tree) => &[KeyContext::InTree, KeyContext::Inspecting, KeyContext::Always],
            Some(Panel::Matches) => &[KeyContext::InMatches, KeyContext::Inspecting, KeyContext::Always],
            Some(Panel::Source) => &[KeyContext::InSource, KeyContext::Inspecting, KeyContext::Always],
            _ => &[KeyContext::Inspecting, KeyContext::Always],
        },
        (_, Some(Some(Question::Fits))) => &[KeyContext::AskedFits, KeyContext::Inspecting, KeyContext::Always],
        (_, Some(Some(Question::Where))) => &[KeyContext::AskedWhere, KeyContext::Inspecting, KeyContext::Always],
        (_, Some(Some(Question::Number(_)))) => &[KeyContext::AskedNumber, KeyContext::Inspecting, KeyContext::Always],
        (_, Some(Some(Question::Choice { .. }))) => {
            &[KeyContext::AskedChoice, KeyContext::Inspecting, KeyContext::Always]
        }
    }
}

/// A digit is a choice, or the start of a number.
fn for_digit(key: KeyEvent, contexts: &[KeyContext]) -> Option<Vec<AppCommand>> {
    let digit = key.code.as_char()?.to_digit(10)?;
    match contexts.first()? {
        KeyContext::AskedChoice => {
            Some(vec![AppCommand::Session(SessionCommand::Answer(QuizReply::Choice(digit as usize)))])
        }
        KeyContext::AskedNumber => Some(vec![
            AppCommand::prompt(":answer "),
            AppCommand::Line(LineCommand::Edit(LineEdit::Insert(digit.to_string()))),
        ]),
        _ => None,
    }
}

/// The keys that mean the same whatever is up.
pub fn urgent_command(key: KeyEvent) -> Option<AppCommand> {
    match (key.code, key.modifiers) {
        (KeyCode::Char('c'), KeyModifiers::CONTROL) => Some(AppCommand::Interrupt),
        (KeyCode::Char('z'), KeyModifiers::CONTROL) => Some(AppCommand::Suspend),
        _ => None,
    }
}

/// What an event asks for. `targets` are the last frame's. `None` is an event that the user did not mean, such as a resize.
pub fn commands(event: &Event, app: &App, targets: &[ClickTarget<AppCommand>]) -> Option<Vec<AppCommand>> {
    match event {
        Event::Key(key) => for_digit(*key, contexts(app)).or_else(|| Some(for_key(*key, app).into_iter().collect())),
        Event::Mouse(mouse) => for_mouse(*mouse, app, targets),
        Event::Paste(text) if app.session().is_none() && matches!(app.overlay(), Overlay::None | Overlay::Pager(_)) => {
            Some(vec![AppCommand::Paste(text.clone())])
        }
        Event::Paste(text) => Some(vec![AppCommand::Line(LineCommand::Edit(LineEdit::Insert(text.clone())))]),
        Event::FocusGained | Event::FocusLost | Event::Resize(..) => None,
    }
}

fn for_key(key: KeyEvent, app: &App) -> Option<AppCommand> {
    let bound = keys::command_for(key, contexts(app));
    match app.overlay() {
        Overlay::Prompt(prompt) => for_prompt(key, prompt, app.session()),
        // Any other key is a no. Otherwise a later `y`, perhaps a letter of some name, would count as a yes.
        Overlay::Confirmation(_) => bound.or(Some(AppCommand::Escape)),
        Overlay::Popup(_) => bound.or(key.code.as_char().map(|letter| AppCommand::Popup(PopupCommand::Key(letter)))),
        Overlay::None | Overlay::Pager(_) | Overlay::Busy(_) | Overlay::Ranks(_) | Overlay::Leaving => bound,
    }
}

fn for_prompt(key: KeyEvent, prompt: &Prompt, session: Option<&Session>) -> Option<AppCommand> {
    let text = prompt.text();
    let with_control = key.modifiers == KeyModifiers::CONTROL;
    let edit = match (key.code, with_control) {
        (KeyCode::Esc, _) => return Some(AppCommand::Escape),
        (KeyCode::Enter | KeyCode::Backspace, _) if text.is_empty() => return Some(AppCommand::Escape),
        (KeyCode::Enter, _) => {
            let meaning =
                if prompt.is_search() { Ok(AppCommand::pick(PickCommand::Find(text))) } else { line::parse(&text) };
            return Some(AppCommand::Line(LineCommand::Submit(meaning.map(Box::new))));
        }
        (KeyCode::Char(letter), false) => LineEdit::Insert(letter.into()),
        (KeyCode::Left, _) => LineEdit::Move(Way::Back),
        (KeyCode::Right, _) => LineEdit::Move(Way::Forward),
        (KeyCode::Home, _) | (KeyCode::Char('a'), true) => LineEdit::MoveToEnd(Way::Back),
        (KeyCode::End, _) | (KeyCode::Char('e'), true) => LineEdit::MoveToEnd(Way::Forward),
        (KeyCode::Backspace, _) | (KeyCode::Char('h'), true) => LineEdit::Delete(Way::Back),
        (KeyCode::Delete, _) => LineEdit::Delete(Way::Forward),
        (KeyCode::Char('u'), true) => LineEdit::DeleteToEnd(Way::Back),
        (KeyCode::Char('k'), true) => LineEdit::DeleteToEnd(Way::Forward),
        (KeyCode::Char('w'), true) => LineEdit::DeleteWord,
        (KeyCode::Up, _) => LineEdit::Recall(Way::Back),
        (KeyCode::Down, _) => LineEdit::Recall(Way::Forward),
        (KeyCode::Tab, _) => LineEdit::Complete(choices(prompt, session)),
        _ => return None,
    };
    Some(AppCommand::Line(LineCommand::Edit(edit)))
}

fn for_mouse(mouse: MouseEvent, app: &App, targets: &[ClickTarget<AppCommand>]) -> Option<Vec<AppCommand>> {
    let under = targets.iter().filter(|target| target.area.contains(Position::new(mouse.column, mouse.row)));
    let clicked: Vec<AppCommand> = under.map(|target| target.action.clone()).collect();
    let panel = Panel::ALL.into_iter().find(|&panel| clicked.contains(&AppCommand::view(ViewCommand::Focus(panel))));
    let with_control = mouse.modifiers == KeyModifiers::CONTROL;
    match mouse.kind {
        MouseEventKind::Down(MouseButton::Left) => Some(clicked),
        MouseEventKind::Drag(MouseButton::Left) if panel == Some(Panel::Timeline) => Some(clicked),
        MouseEventKind::ScrollUp => Some(for_wheel(Way::Back, with_control, panel, app)),
        MouseEventKind::ScrollDown => Some(for_wheel(Way::Forward, with_control, panel, app)),
        _ => None,
    }
}

fn for_wheel(way: Way, with_control: bool, panel: Option<Panel>, app: &App) -> Vec<AppCommand> {
    match panel {
        Some(panel) if with_control => {
            vec![AppCommand::view(ViewCommand::Focus(panel)), AppCommand::view(ViewCommand::Zoom(way.opposite()))]
        }
        Some(Panel::Map) => vec![AppCommand::view(ViewCommand::ScrollMap(way))],
        Some(Panel::Why) => vec![AppCommand::view(ViewCommand::ScrollWhy(way))],
        Some(panel) => vec![AppCommand::Session(SessionCommand::Move(Some(panel), way))],
        None if matches!(app.overlay(), Overlay::Ranks(_)) => vec![AppCommand::Ranks(RanksCommand::Choose(way))],
        None if matches!(app.overlay(), Overlay::Popup(_)) => vec![AppCommand::Popup(PopupCommand::Choose(way))],
        None if app.has_overlay() => vec![AppCommand::Pager(PagerCommand::Scroll(way))],
        None => vec![AppCommand::Menu(MenuCommand::Choose(way))],
    }
}
