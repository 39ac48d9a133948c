//! Notices a step that is being typed without its colon, whose letters would each act as a key.

use crossterm::event::{KeyCode, KeyEvent};

use crate::format::scenario::VERBS;
use crate::tui::state::{App, AppCommand, Bookmark, SessionCommand};

/// Fewer letters than this could well be meant as keys: `a l l` looks into another allocator and takes two steps.
const TELLING: usize = 4;
/// The commands that the sandbox suggests beside its steps.
const COMMANDS: [&str; 2] = ["capacity", "save"];

/// The start of a verb, and the screen before its first letter.
pub struct SpeltStart {
    pub letters: String,
    pub before: Bookmark,
}

#[derive(Default)]
pub struct Spelling {
    starts: Vec<SpeltStart>,
}

fn starts_a_verb(letters: &str) -> bool {
    VERBS.iter().map(|verb| verb.word).chain(COMMANDS).any(|word| word.starts_with(letters))
}

/// Whether a bookmark could not take it back.
fn is_lasting(command: &AppCommand) -> bool {
    matches!(command, AppCommand::Popup(_) | AppCommand::Session(SessionCommand::Change(_) | SessionCommand::Answer(_)))
}

impl Spelling {
    /// Takes each key before its commands are applied. Returns a verb's start once the letters can mean nothing else.
    pub fn see(&mut self, key: KeyEvent, commands: &[AppCommand], app: &App) -> Option<SpeltStart> {
        let (KeyCode::Char(letter), true) = (key.code, key.modifiers.is_empty()) else {
            self.starts.clear();
            return None;
        };
        self.starts.retain_mut(|start| {
            start.letters.push(letter);
            starts_a_verb(&start.letters)
        });
        if self.starts.first().is_some_and(|start| start.letters.len() >= TELLING || commands.iter().any(is_lasting)) {
            return self.starts.drain(..).next();
        }
        let letters = String::from(letter);
        if let Some(session) = app.session().filter(|_| !app.has_overlay() && starts_a_verb(&letters)) {
            self.starts.push(SpeltStart { letters, before: session.bookmark() });
        }
        None
    }
}
