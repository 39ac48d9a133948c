//! Turns keys, clicks and typed lines into commands. The overlay that is up decides what each one means.

mod completion;
mod help;
pub mod keys;
mod line;

pub use completion::choices;
use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
pub use help::pages as help_pages;
use keys::Context;
#[cfg(any(test, fuzzing))]
pub use line::touches_files;
pub use line::usage;
use ratatui::layout::Position;

use super::draw::Target;
use super::state::*;
use crate::workload::Question;

/// The parts of the key table that apply now, the most particular first.
pub fn contexts(app: &App) -> &'static [Context] {
    match (app.overlay(), app.session().map(Session::question)) {
        (Overlay::Prompt(_), _) => &[],
        (Overlay::Confirmation(_), _) => &[Context::Confirming],
        (Overlay::Leaving, _) => &[Context::Leaving],
        (Overlay::Ranks(_), _) => &[Context::AmongRanks, Context::Always],
        (Overlay::Pager(_), _) => &[Context::Reading],
        (Overlay::Busy(_), _) if app.shows_progress() => &[Context::Waiting],
        (_, None) => &[Context::Home, Context::Always],
        (_, Some(None)) if app.session().is_some_and(|session| session.view().focus == Panel::Tree) => {
            &[Context::InTree, Context::Inspecting, Context::Always]
        }
        (_, Some(None)) => &[Context::Inspecting, Context::Always],
        (_, Some(Some(Question::Fits))) => &[Context::AskedFits, Context::Inspecting, Context::Always],
        (_, Some(Some(Question::Where))) => &[Context::AskedWhere, Context::Inspecting, Context::Always],
        (_, Some(Some(Question::Number(_)))) => &[Context::AskedNumber, Context::Inspecting, Context::Always],
        (_, Some(Some(Question::Choice { .. }))) => &[Context::AskedChoice, Context::Inspecting, Context::Always],
    }
}

/// A digit is a choice, or the start of a number.
fn for_digit(key: KeyEvent, contexts: &[Context]) -> Option<Vec<Command>> {
    let digit = key.code.as_char()?.to_digit(10)?;
    match contexts.first()? {
        Context::AskedChoice => Some(vec![Command::Session(SessionCommand::Answer(Reply::Choice(digit as usize)))]),
        Context::AskedNumber => {
            Some(vec![Command::Prompt(":answer "), Command::Line(LineCommand::Edit(Edit::Insert(digit.to_string())))])
        }
        _ => None,
    }
}

/// The keys that mean the same whatever is up.
pub fn urgent_command(key: KeyEvent) -> Option<Command> {
    match (key.code, key.modifiers) {
        (KeyCode::Char('c'), KeyModifiers::CONTROL) => Some(Command::Interrupt),
        (KeyCode::Char('z'), KeyModifiers::CONTROL) => Some(Command::Suspend),
        _ => None,
    }
}

/// What an event asks for. `targets` are the last frame's. `None` is an event that the user did not mean, such as a resize.
pub fn commands(event: &Event, app: &App, targets: &[Target<Command>]) -> Option<Vec<Command>> {
    match event {
        Event::Key(key) => for_digit(*key, contexts(app)).or_else(|| Some(for_key(*key, app).into_iter().collect())),
        Event::Mouse(mouse) => for_mouse(*mouse, app, targets),
        Event::Paste(text) if app.session().is_none() && matches!(app.overlay(), Overlay::None | Overlay::Pager(_)) => {
            Some(vec![Command::Paste(text.clone())])
        }
        Event::Paste(text) => Some(vec![Command::Line(LineCommand::Edit(Edit::Insert(text.clone())))]),
        Event::FocusGained | Event::FocusLost | Event::Resize(..) => None,
    }
}

fn for_key(key: KeyEvent, app: &App) -> Option<Command> {
    let bound = keys::command_for(key, contexts(app));
    match app.overlay() {
        Overlay::Prompt(prompt) => for_prompt(key, prompt, app.session()),
        // Any other key is a no. Otherwise a later `y`, perhaps a letter of some name, would count as a yes.
        Overlay::Confirmation(_) => bound.or(Some(Command::Escape)),
        Overlay::None | Overlay::Pager(_) | Overlay::Busy(_) | Overlay::Ranks(_) | Overlay::Leaving => bound,
    }
}

fn for_prompt(key: KeyEvent, prompt: &Prompt, session: Option<&Session>) -> Option<Command> {
    let text = prompt.text();
    let with_control = key.modifiers == KeyModifiers::CONTROL;
    let edit = match (key.code, with_control) {
        (KeyCode::Esc, _) => return Some(Command::Escape),
        (KeyCode::Enter | KeyCode::Backspace, _) if text.is_empty() => return Some(Command::Escape),
        (KeyCode::Enter, _) => {
            let meaning =
                if prompt.is_search() { Ok(Command::pick(PickCommand::Find(text))) } else { line::parse(&text) };
            return Some(Command::Line(LineCommand::Submit(meaning.map(Box::new))));
        }
        (KeyCode::Char(letter), false) => Edit::Insert(letter.into()),
        (KeyCode::Left, _) => Edit::Move(Way::Back),
        (KeyCode::Right, _) => Edit::Move(Way::Forward),
        (KeyCode::Home, _) | (KeyCode::Char('a'), true) => Edit::MoveToEnd(Way::Back),
        (KeyCode::End, _) | (KeyCode::Char('e'), true) => Edit::MoveToEnd(Way::Forward),
        (KeyCode::Backspace, _) | (KeyCode::Char('h'), true) => Edit::Delete(Way::Back),
        (KeyCode::Delete, _) => Edit::Delete(Way::Forward),
        (KeyCode::Char('u'), true) => Edit::DeleteToEnd(Way::Back),
        (KeyCode::Char('k'), true) => Edit::DeleteToEnd(Way::Forward),
        (KeyCode::Char('w'), true) => Edit::DeleteWord,
        (KeyCode::Up, _) => Edit::Recall(Way::Back),
        (KeyCode::Down, _) => Edit::Recall(Way::Forward),
        (KeyCode::Tab, _) => Edit::Complete(choices(prompt, session)),
        _ => return None,
    };
    Some(Command::Line(LineCommand::Edit(edit)))
}

fn for_mouse(mouse: MouseEvent, app: &App, targets: &[Target<Command>]) -> Option<Vec<Command>> {
    let under = targets.iter().filter(|target| target.area.contains(Position::new(mouse.column, mouse.row)));
    let clicked: Vec<Command> = under.map(|target| target.action.clone()).collect();
    let panel = Panel::ALL.into_iter().find(|&panel| clicked.contains(&Command::view(ViewCommand::Focus(panel))));
    let with_control = mouse.modifiers == KeyModifiers::CONTROL;
    match mouse.kind {
        MouseEventKind::Down(MouseButton::Left) => Some(clicked),
        MouseEventKind::Drag(MouseButton::Left) if panel == Some(Panel::Timeline) => Some(clicked),
        MouseEventKind::ScrollUp => Some(for_wheel(Way::Back, with_control, panel, app)),
        MouseEventKind::ScrollDown => Some(for_wheel(Way::Forward, with_control, panel, app)),
        _ => None,
    }
}

fn for_wheel(way: Way, with_control: bool, panel: Option<Panel>, app: &App) -> Vec<Command> {
    match panel {
        Some(panel) if with_control => {
            vec![Command::view(ViewCommand::Focus(panel)), Command::view(ViewCommand::Zoom(way.opposite()))]
        }
        Some(Panel::Map) => vec![Command::view(ViewCommand::ScrollMap(way))],
        Some(Panel::Why) => vec![Command::view(ViewCommand::ScrollWhy(way))],
        Some(panel) => vec![Command::Session(SessionCommand::Move(Some(panel), way))],
        None if matches!(app.overlay(), Overlay::Ranks(_)) => vec![Command::Ranks(RanksCommand::Choose(way))],
        None if app.has_overlay() => vec![Command::Pager(PagerCommand::Scroll(way))],
        None => vec![Command::Menu(MenuCommand::Choose(way))],
    }
}
