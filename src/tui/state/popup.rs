//! A short menu over the panels: the jumps, or the what-ifs.

use super::{AppCommand, Way};
use crate::report::Paragraph;

pub struct Popup {
    pub kind: PopupKind,
    pub title: String,
    /// Never empty.
    pub rows: Vec<PopupRow>,
    pub chosen: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PopupKind {
    Jumps,
    WhatIfs,
}

pub struct PopupRow {
    /// In upper case it does what `earlier` does.
    pub key: Option<char>,
    pub label: String,
    pub result: Paragraph,
    /// Shown while the row is chosen.
    pub detail: String,
    pub command: Option<AppCommand>,
    pub earlier: Option<AppCommand>,
    /// The same as a `:` line, to change before it is run.
    pub line: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum PopupCommand {
    Choose(Way),
    /// This row, or else the chosen one.
    Run(Option<usize>),
    RunEarlier,
    Key(char),
    Type,
}

impl Popup {
    /// What it comes to, unless the menu is to stay.
    pub(super) fn apply(&mut self, command: PopupCommand) -> Option<AppCommand> {
        match command {
            PopupCommand::Choose(way) => {
                self.chosen = way.turn(Some(self.chosen), self.rows.len());
                None
            }
            PopupCommand::Run(row) => self.rows.get(row.unwrap_or(self.chosen))?.command.clone(),
            PopupCommand::RunEarlier => self.rows[self.chosen].earlier.clone(),
            PopupCommand::Key(key) => {
                self.chosen = self.rows.iter().position(|row| row.key == Some(key.to_ascii_lowercase()))?;
                self.apply(if key.is_uppercase() { PopupCommand::RunEarlier } else { PopupCommand::Run(None) })
            }
            PopupCommand::Type => self.rows[self.chosen].line.clone().map(|line| AppCommand::Prompt(line.into())),
        }
    }
}
