//! What the start screen offers.

use std::cell::LazyCell;
use std::path::Path;

use super::command::Command;
use super::recovery;
use crate::base::Progress;
use crate::engine::reader;
use crate::format::{COURSE, EXAMPLE_SNAPSHOT, Limits};

pub struct Entry {
    pub chapter: &'static str,
    pub title: String,
    pub summary: String,
    pub command: Command,
}

pub struct Home {
    pub entries: LazyCell<Vec<Entry>>,
    pub chosen: usize,
}

impl Default for Home {
    fn default() -> Self {
        Self { entries: LazyCell::new(entries), chosen: 0 }
    }
}

fn entries() -> Vec<Entry> {
    let start = |title: &str, summary: &str, command| Entry {
        chapter: "Start here",
        title: title.into(),
        summary: summary.into(),
        command,
    };
    let mut entries = vec![
        start(
            "An OOM to debug",
            "Real PyTorch on a mock driver: why it failed, and the cure.",
            Command::Open(EXAMPLE_SNAPSHOT.0.into()),
        ),
        start("Sandbox", "An empty heap. Type your own steps.", Command::Sandbox),
    ];
    entries.extend(
        recovery::files()
            .into_iter()
            .map(|path| start("Recovered steps", &path.to_string_lossy(), Command::Open(path.clone()))),
    );
    let progress = Progress::default();
    let reader = reader(Limits::default(), &progress);
    let lessons = COURSE.iter().flat_map(|(chapter, lessons)| lessons.iter().map(move |lesson| (chapter, lesson)));
    for (number, (chapter, (name, bytes))) in (1..).zip(lessons) {
        let lesson = reader.read_bytes(bytes).expect("the lessons are tested").swap_remove(0);
        entries.push(Entry {
            chapter,
            title: format!("{number:>2} {}", lesson.title),
            summary: lesson.summary,
            command: Command::Open(name.into()),
        });
    }
    entries
}

impl Home {
    /// Returns what opens the chosen entry, if the command is to open it.
    pub fn apply(&mut self, command: &Command) -> Option<Command> {
        let count = self.entries.len();
        match command {
            Command::Move(way) => self.chosen = way.turn(Some(self.chosen), count),
            Command::Leap(way) => {
                self.chosen = self.chosen.saturating_add_signed(way.sign() * count as isize).min(count - 1)
            }
            Command::Enter => return Some(self.entries[self.chosen].command.clone()),
            _ => {}
        }
        None
    }

    /// Coming back to the list finds the cursor on the lesson that was open.
    pub fn remember(&mut self, opened: &Path) {
        if !opened.exists() {
            self.chosen = self
                .entries
                .iter()
                .position(|entry| entry.command == Command::Open(opened.into()))
                .unwrap_or(self.chosen);
        }
    }
}
