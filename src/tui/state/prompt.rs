//! The `:` and `/` line: editing, history and completion.

use super::{LineEdit, Way};

#[derive(Clone, Debug, Default)]
pub struct Prompt {
    /// `:` or `/`.
    sigil: char,
    /// The text on either side of the cursor.
    before: String,
    after: String,
    error: Option<String>,
    /// How far back in the history the text is from.
    recalled: usize,
    /// Set while Tab goes round.
    completion: Option<Completion>,
}

#[derive(Clone, Debug)]
struct Completion {
    choices: Vec<String>,
    /// The one that is in place.
    index: usize,
}

impl Prompt {
    /// `text` starts with its sigil.
    pub(super) fn new(text: &str) -> Self {
        let mut letters = text.chars();
        Self { sigil: letters.next().unwrap_or(':'), before: letters.collect(), ..Self::default() }
    }

    pub(super) fn with_error(self, error: String) -> Self {
        Self { error: Some(error), ..self }
    }

    pub fn sigil(&self) -> char {
        self.sigil
    }

    pub fn is_search(&self) -> bool {
        self.sigil == '/'
    }

    pub fn before_cursor(&self) -> &str {
        &self.before
    }

    pub fn after_cursor(&self) -> &str {
        &self.after
    }

    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }

    /// Without the sigil.
    pub fn text(&self) -> String {
        format!("{}{}", self.before, self.after)
    }

    pub(super) fn whole_line(&self) -> String {
        format!("{}{}", self.sigil, self.text())
    }

    /// Where the word at the cursor starts.
    pub fn word_start(&self) -> usize {
        self.before.rfind(' ').map_or(0, |space| space + 1)
    }

    /// `history` has the earlier lines, with their sigils.
    pub(super) fn edit(&mut self, edit: LineEdit, history: &[String]) {
        let completion = self.completion.take();
        self.error = None;
        match edit {
            LineEdit::Insert(text) => {
                self.before.extend(text.chars().map(|letter| if letter.is_control() { ' ' } else { letter }))
            }
            LineEdit::Move(Way::Back) => {
                if let Some(letter) = self.before.pop() {
                    self.after.insert(0, letter);
                }
            }
            LineEdit::Move(Way::Forward) => {
                if let Some(letter) = self.take_next_letter() {
                    self.before.push(letter);
                }
            }
            LineEdit::MoveToEnd(Way::Back) => self.after.insert_str(0, &std::mem::take(&mut self.before)),
            LineEdit::MoveToEnd(Way::Forward) => self.before.push_str(&std::mem::take(&mut self.after)),
            LineEdit::Delete(Way::Back) => _ = self.before.pop(),
            LineEdit::Delete(Way::Forward) => _ = self.take_next_letter(),
            LineEdit::DeleteToEnd(Way::Back) => self.before.clear(),
            LineEdit::DeleteToEnd(Way::Forward) => self.after.clear(),
            LineEdit::DeleteWord => {
                self.before.truncate(self.before.trim_end().rfind(' ').map_or(0, |space| space + 1))
            }
            LineEdit::Recall(way) => self.recall(way, history),
            LineEdit::Complete(choices) => match completion {
                Some(Completion { choices, index }) => self.complete(choices, index + 1),
                None => self.complete(choices, 0),
            },
        }
    }

    fn take_next_letter(&mut self) -> Option<char> {
        if self.after.is_empty() { None } else { Some(self.after.remove(0)) }
    }

    fn recall(&mut self, way: Way, history: &[String]) {
        let newest_first: Vec<&str> = history.iter().rev().filter_map(|line| line.strip_prefix(self.sigil)).collect();
        self.recalled = match way {
            Way::Back => newest_first.len().min(self.recalled + 1),
            Way::Forward => self.recalled.saturating_sub(1),
        };
        self.before = self.recalled.checked_sub(1).map_or("", |back| newest_first[back]).into();
        self.after.clear();
    }

    fn complete(&mut self, choices: Vec<String>, index: usize) {
        let Some(choice) = choices.get(index % choices.len().max(1)) else { return };
        self.before.replace_range(self.word_start().., choice);
        if choices.len() > 1 {
            self.completion = Some(Completion { choices, index });
        } else if !choice.ends_with(['/', ':']) {
            self.before.push(' ');
        }
    }
}
