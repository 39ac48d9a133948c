//! What is wrong with a file, and where.

use std::{fmt, io};

use unicode_width::UnicodeWidthStr;

use super::archive::UNTAR;
use crate::base::{Cancelled, plain, shell_word, shorten};

pub const STANDARD_INPUT: &str = "standard input";

#[derive(Debug)]
pub struct ReadError {
    pub message: String,
    place: Option<Box<TextPosition>>,
    /// A command that, given the file, prints what we can read.
    unpacker: Option<&'static str>,
}

#[derive(Debug)]
struct TextPosition {
    line: usize,
    column: usize,
    /// The line's text on either side of the place.
    before: String,
    after: String,
}

impl ReadError {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), place: None, unpacker: None }
    }

    pub fn unpacked_by(self, command: &'static str) -> Self {
        Self { unpacker: Some(command), ..self }
    }

    /// Points at a byte of `text`.
    pub fn at(mut self, text: &str, offset: usize) -> Self {
        const CONTEXT: usize = 60;
        let (before, after) = text.split_at(text.floor_char_boundary(offset));
        let start = before.rfind('\n').map_or(0, |newline| newline + 1);
        let column = before[start..].chars().count();
        let show = |text: &str| plain(&text.replace('\t', " ")).into_owned();
        self.place = Some(Box::new(TextPosition {
            line: before.matches('\n').count() + 1,
            column: column + 1,
            before: show(&before[start..].chars().skip(column.saturating_sub(CONTEXT)).collect::<String>()),
            after: show(&shorten(after.lines().next().unwrap_or(""), CONTEXT)),
        }));
        self
    }

    /// A sentence, for a fault that does not stop the file from opening.
    pub fn as_warning(&self) -> String {
        match self.place.as_deref() {
            Some(TextPosition { line, column, .. }) => format!("At line {line}, column {column}, {}.", self.message),
            None => format!("In this file, {}.", self.message),
        }
    }

    /// Points at a line and a column, both counted from 1.
    pub fn at_line(self, text: &str, line: usize, column: usize) -> Self {
        let start: usize = text.split_inclusive('\n').take(line.saturating_sub(1)).map(str::len).sum();
        let within: usize = text[start..].chars().take(column.saturating_sub(1)).map(char::len_utf8).sum();
        self.at(text, start + within)
    }
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        Self::new(match error.kind() {
            io::ErrorKind::UnexpectedEof => "the file is truncated: its writer or a copy was cut short".into(),
            io::ErrorKind::NotFound => "there is no such file".into(),
            _ => error.to_string(),
        })
    }
}

impl From<Cancelled> for ReadError {
    fn from(cancelled: Cancelled) -> Self {
        Self::new(cancelled.to_string())
    }
}

#[derive(Debug)]
pub struct FileError {
    pub file: String,
    pub fault: ReadError,
}

impl FileError {
    /// The start of a pipe that unpacks the file.
    fn pipe(&self) -> Option<String> {
        let unpacker = self.fault.unpacker?;
        if self.file == STANDARD_INPUT {
            return Some(format!("… | {unpacker} -"));
        }
        let mut pipe = format!("{unpacker} {}", shell_word(&self.file));
        let is_tar = [".tar.", ".txz", ".tbz", ".tzst"].iter().any(|mark| self.file.to_lowercase().contains(mark));
        if is_tar && unpacker != UNTAR {
            pipe += &format!(" | {UNTAR} -");
        }
        Some(pipe)
    }
}

impl std::error::Error for FileError {}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = plain(&self.file);
        let mut message = plain(&shorten(&self.fault.message, 600)).into_owned();
        if let Some(pipe) = self.pipe() {
            message += &format!("; pipe it in: `{} | vramscope explain -`", plain(&pipe));
        }
        let Some(TextPosition { line, column, before, after }) = self.fault.place.as_deref() else {
            return write!(f, "{file}: {message}");
        };
        write!(f, "{file}:{line}:{column}: {message}\n  | {before}{after}\n  | {}^", " ".repeat(before.width()))
    }
}
