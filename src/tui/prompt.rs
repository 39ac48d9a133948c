//! The `:` and `/` line: editing, history and completion.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

#[derive(Clone, Debug, Default)]
pub struct Prompt {
    /// `:` or `/`.
    pub sigil: char,
    /// The text on either side of the cursor.
    pub before: String,
    pub after: String,
    pub error: Option<String>,
    /// How far back in the history the text is from.
    recalled: usize,
    /// While Tab goes round: the choices, and the one in place.
    cycle: Option<(Vec<String>, usize)>,
}

impl Prompt {
    /// `text` starts with its sigil.
    pub fn new(text: &str) -> Self {
        let mut letters = text.chars();
        Self { sigil: letters.next().unwrap_or(':'), before: letters.collect(), ..Self::default() }
    }

    pub fn with_error(self, error: String) -> Self {
        Self { error: Some(error), ..self }
    }

    pub fn text(&self) -> String {
        format!("{}{}", self.before, self.after)
    }

    pub fn insert(&mut self, text: &str) {
        self.before.extend(text.chars().map(|letter| if letter.is_control() { ' ' } else { letter }));
    }

    pub fn word_start(&self) -> usize {
        self.before.rfind(' ').map_or(0, |space| space + 1)
    }

    /// `history` has the earlier lines with their sigils, and `choices` the words that could stand at the cursor.
    pub fn edit(&mut self, key: KeyEvent, history: &[String], choices: impl FnOnce(&Self) -> Vec<String>) {
        let cycle = self.cycle.take();
        self.error = None;
        match (key.code, key.modifiers == KeyModifiers::CONTROL) {
            (KeyCode::Home, _) | (KeyCode::Char('a'), true) => {
                self.after.insert_str(0, &std::mem::take(&mut self.before))
            }
            (KeyCode::End, _) | (KeyCode::Char('e'), true) => self.before.push_str(&std::mem::take(&mut self.after)),
            (KeyCode::Char('u'), true) => self.before.clear(),
            (KeyCode::Char('k'), true) => self.after.clear(),
            (KeyCode::Char('w'), true) => {
                self.before.truncate(self.before.trim_end().rfind(' ').map_or(0, |space| space + 1))
            }
            (KeyCode::Backspace, _) | (KeyCode::Char('h'), true) => _ = self.before.pop(),
            (KeyCode::Char(letter), false) => self.before.push(letter),
            (KeyCode::Delete, _) if !self.after.is_empty() => _ = self.after.remove(0),
            (KeyCode::Right, _) if !self.after.is_empty() => self.before.push(self.after.remove(0)),
            (KeyCode::Left, _) => self.before.pop().into_iter().for_each(|letter| self.after.insert(0, letter)),
            (KeyCode::Up | KeyCode::Down, _) => {
                let own: Vec<&str> = history.iter().rev().filter_map(|line| line.strip_prefix(self.sigil)).collect();
                self.recalled = if key.code == KeyCode::Up {
                    own.len().min(self.recalled + 1)
                } else {
                    self.recalled.saturating_sub(1)
                };
                (self.before, self.after) =
                    (self.recalled.checked_sub(1).map_or("", |back| own[back]).into(), String::new());
            }
            (KeyCode::Tab, _) => {
                let (choices, index) =
                    cycle.map_or_else(|| (choices(self), 0), |(choices, index)| (choices, index + 1));
                let Some(choice) = choices.get(index % choices.len().max(1)) else { return };
                self.before.replace_range(self.word_start().., choice);
                match choices.len() {
                    1 if choice.ends_with(['/', ':']) => {}
                    1 => self.before.push(' '),
                    _ => self.cycle = Some((choices, index)),
                }
            }
            _ => {}
        }
    }
}
