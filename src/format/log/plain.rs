//! A log as its program printed it, without what was put around it on its way: JSON, markup, colours and holes.
//!
//! Each line is judged by itself, and no format of a logger or a shipper is known here. A line that comes out of another ends
//! in `\r`, so that counting `\n` still gives the file's own line numbers.

use std::borrow::Cow;
use std::io::{self, ErrorKind, Read};

use memchr::{memchr, memchr2_iter, memchr3, memrchr, memrchr2};

const CHUNK: u64 = 256 << 10;
/// A logger's JSON inside Docker's, inside a page.
const MAX_WRAPPINGS: usize = 3;
const ESCAPE: char = '\x1b';
const NO_BREAK_SPACE: char = '\u{a0}';
/// What follows a key or a string is no longer than this, even with a number in it.
const MAX_PUNCTUATION_LENGTH: usize = 32;
const ENTITIES: [&str; 6] = ["&quot;", "&lt;", "&gt;", "&amp;", "&nbsp;", "&#"];
const LINE_TAGS: [&str; 7] = ["br", "/p", "/div", "/tr", "/li", "/pre", "/title"];

pub struct PlainText<R> {
    source: R,
    /// What has been read after the last line end.
    rest: Vec<u8>,
    is_done: bool,
    /// Whether the source, such as a gzip file, broke off before its end.
    pub is_cut: bool,
}

impl<R: Read> PlainText<R> {
    pub fn new(source: R) -> Self {
        Self { source, rest: Vec::new(), is_done: false, is_cut: false }
    }

    /// The next lines, or `None` after the last.
    pub fn next_lines(&mut self) -> io::Result<Option<String>> {
        if self.is_done {
            return Ok(None);
        }
        let has_more = match (&mut self.source).take(CHUNK).read_to_end(&mut self.rest) {
            Ok(count) => count as u64 == CHUNK,
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                self.is_cut = true;
                false
            }
            Err(error) => return Err(error),
        };
        // A longer line is taken in parts, which end between two words.
        let last_break = memrchr2(b'\n', b'\r', &self.rest).or_else(|| memrchr(b' ', &self.rest));
        let end = last_break.filter(|_| has_more).map_or(self.rest.len(), |at| at + 1);
        let mut text = String::with_capacity(end);
        // The check alone is several times as quick as the conversion.
        match std::str::from_utf8(&self.rest[..end]) {
            Ok(lines) => push_lines(lines, &mut text),
            Err(_) => push_lines(&String::from_utf8_lossy(&self.rest[..end]), &mut text),
        }
        self.rest.drain(..end);
        self.is_done = !has_more;
        Ok(Some(text))
    }
}

fn has_controls(text: &str) -> bool {
    // The last is the first byte of a no-break space.
    memchr3(0, ESCAPE as u8, 0xc2, text.as_bytes()).is_some()
}

fn may_be_wrapped(text: &str) -> bool {
    memchr3(b'"', b'&', b'<', text.as_bytes()).is_some()
}

fn push_lines(mut lines: &str, text: &mut String) {
    if !has_controls(lines) && !may_be_wrapped(lines) {
        text.push_str(lines);
        return;
    }
    while let Some(end) = memchr(b'\n', lines.as_bytes()) {
        push_line(&lines[..end], MAX_WRAPPINGS, text);
        text.push('\n');
        lines = &lines[end + 1..];
    }
    push_line(lines, MAX_WRAPPINGS, text);
}

fn push_line(line: &str, wrappings: usize, text: &mut String) {
    let line = &*without_controls(line);
    if wrappings == 0 || !may_be_wrapped(line) {
        text.push_str(line);
    } else if let Some(content) = without_markup(line) {
        push_inner_lines("", &content, wrappings - 1, text);
    } else if is_json(line) {
        push_json(line, wrappings - 1, text);
    } else if line.contains("\\n  File ") {
        // Python's `repr` of a traceback, or a logger's field in quotes.
        let parts = line.split("\\\\").map(|part| part.replace("\\n", "\r").replace("\\\"", "\""));
        text.push_str(&parts.collect::<Vec<_>>().join("\\"));
    } else {
        text.push_str(line);
    }
}

fn push_inner_lines(prefix: &str, content: &str, wrappings: usize, text: &mut String) {
    let mut start = 0;
    for end in memchr2_iter(b'\n', b'\r', content.as_bytes()).chain([content.len()]) {
        if start > 0 {
            text.push('\r');
        }
        text.push_str(prefix);
        push_line(&content[start..end], wrappings, text);
        start = end + 1;
    }
}

/// Without colours and NULs. A no-break space, as in text that is copied from a chat, becomes a plain one.
fn without_controls(line: &str) -> Cow<'_, str> {
    if !has_controls(line) {
        return line.into();
    }
    let mut plain = String::with_capacity(line.len());
    let mut rest = line;
    while let Some(at) = memchr3(0, ESCAPE as u8, 0xc2, rest.as_bytes()) {
        plain.push_str(&rest[..at]);
        let (control, after) = rest.split_at(rest.ceil_char_boundary(at + 1));
        rest = after;
        match control.chars().next_back() {
            Some(ESCAPE) => rest = after_sequence(after),
            Some(NO_BREAK_SPACE) => plain.push(' '),
            Some('\0') | None => rest = after.trim_start_matches('\0'),
            Some(other) => plain.push(other),
        }
    }
    (plain + rest).into()
}

/// `text` follows an escape character.
fn after_sequence(text: &str) -> &str {
    let Some(parameters) = text.strip_prefix('[') else { return text };
    let last = parameters.trim_start_matches(|c: char| c.is_ascii_digit() || matches!(c, ';' | '?'));
    last.strip_prefix(|c: char| c.is_ascii_alphabetic()).unwrap_or(last)
}

/// `None` unless it has a closing tag or an entity. A traceback's `<module>` alone is no markup.
fn without_markup(line: &str) -> Option<String> {
    let has_tags = memchr(b'<', line.as_bytes()).is_some() && (line.contains("</") || line.contains("<br"));
    let has_entities = memchr(b'&', line.as_bytes()).is_some() && ENTITIES.iter().any(|entity| line.contains(entity));
    if !has_tags && !has_entities {
        return None;
    }
    let mut content = String::new();
    let mut rest = line;
    while has_tags && let Some((before, tag_on)) = rest.split_once('<') {
        content.push_str(before);
        if !tag_on.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/' || c == '!') {
            content.push('<');
            rest = tag_on;
            continue;
        }
        let (tag, after) = tag_on.split_once('>').unwrap_or((tag_on, ""));
        let name = tag.split(' ').next().unwrap_or_default().trim_end_matches('/');
        if LINE_TAGS.iter().any(|known| name.eq_ignore_ascii_case(known)) {
            content.push('\r');
        }
        rest = after;
    }
    content.push_str(rest);
    Some(html_escape::decode_html_entities(&content).into_owned())
}

/// It has a key, or is one string of a list that is laid out over lines.
fn is_json(line: &str) -> bool {
    line.starts_with("{\"") || line.trim_start().starts_with('"') || line.contains("\":")
}

/// What stands between one quote and the next. Which of them are strings is told by their content and not by their count,
/// so any part of a line can be read, as when it was cut or something was printed into it.
fn between_quotes(line: &str) -> Vec<&str> {
    let mut pieces = Vec::with_capacity(32);
    let mut start = 0;
    // Quotes are too close together for a vector search to gain anything.
    for (at, _) in line.bytes().enumerate().filter(|&(_, byte)| byte == b'"') {
        let backslashes = line.as_bytes()[start..at].iter().rev().take_while(|&&byte| byte == b'\\').count();
        if backslashes % 2 == 0 {
            pieces.push(&line[start..at]);
            start = at + 1;
        }
    }
    pieces.push(&line[start..]);
    pieces
}

/// Words, or the name of an error. Times, levels, ids and JSON's own punctuation are not.
fn is_text(piece: &str) -> bool {
    if !piece.bytes().any(|byte| byte == b' ') {
        return piece.len() >= 20
            && piece.bytes().all(|byte| byte.is_ascii_alphabetic() || matches!(byte, b'_' | b'.'));
    }
    let mut words = piece.split(|c: char| !c.is_alphabetic());
    words.any(|word| word.len() > 1 && !matches!(word, "true" | "false" | "null"))
}

/// Whether its field says which process wrote the text beside it.
fn is_process_key(key: &str) -> bool {
    key.ends_with("rank") || key.ends_with("pid") || matches!(key, "process" | "worker" | "pod" | "pod_name")
}

fn push_json(line: &str, wrappings: usize, text: &mut String) {
    let mut pieces = between_quotes(line);
    let last = pieces.len() - 1;
    // Such as `[rank 3] `. It stands before each line of the text, as a launcher's prefix would.
    let mut prefix = String::new();
    for index in 0..last {
        let (key, next) = (pieces[index], pieces[index + 1]);
        if next.len() > MAX_PUNCTUATION_LENGTH || !matches!(next.as_bytes(), [b':' | b',', ..]) {
            continue;
        }
        if next.starts_with(':') && key.len() <= MAX_PUNCTUATION_LENGTH {
            if is_process_key(key) && prefix.len() < 100 {
                let number = next.trim_matches(|c: char| !c.is_ascii_digit());
                let value = if number.is_empty() { pieces.get(index + 2).unwrap_or(&"") } else { number };
                prefix.reserve(128);
                prefix.extend(["[", key, " ", &value[..value.floor_char_boundary(80)], "] "]);
            }
            pieces[index] = "";
        }
        pieces[index + 1] = "";
    }
    for (index, piece) in pieces.iter().enumerate().filter(|(_, piece)| piece.len() > 1 && is_text(piece)) {
        let piece = piece.strip_suffix("\\n").unwrap_or(piece);
        let unescaped = memchr(b'\\', piece.as_bytes()).and_then(|_| unescaped(piece));
        push_inner_lines(&prefix, unescaped.as_deref().unwrap_or(piece), wrappings, text);
        // The last piece is closed by no quote, and may go on in the next part of its line.
        if index < last {
            text.push('\r');
        }
    }
}

fn unescaped(piece: &str) -> Option<String> {
    serde_json::from_str(&["\"", piece, "\""].concat()).ok()
}
