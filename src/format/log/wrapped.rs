//! A log inside JSON: the lines that Docker and log collectors keep, or the outputs of a notebook.

use std::io::{self, BufRead, Cursor, Read};

use serde_json::Value;

const TEXT_KEYS: [&str; 9] =
    ["log", "text", "textPayload", "message", "MESSAGE", "msg", "traceback", "error", "exception"];
/// So many lines of JSON are unwrapped at a time.
const BATCH: usize = 4096;

/// The text of a log that has a line of JSON for each of its own, however long it is.
pub struct JsonLines<R> {
    json: R,
    text: Cursor<String>,
}

impl<R: BufRead> JsonLines<R> {
    pub fn new(json: R) -> Self {
        Self { json, text: Cursor::default() }
    }
}

impl<R: BufRead> Read for JsonLines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.text.position() == self.text.get_ref().len() as u64 {
            let mut batch = Vec::new();
            for _ in 0..BATCH {
                self.json.read_until(b'\n', &mut batch)?;
            }
            if batch.is_empty() {
                break;
            }
            let text = unwrap(&String::from_utf8_lossy(&batch));
            self.text = Cursor::new(if text.ends_with('\n') { text } else { text + "\n" });
        }
        self.text.read(buffer)
    }
}

/// The text that was logged. What is not JSON stays as it is.
pub fn unwrap(json: &str) -> String {
    let mut pieces = Vec::new();
    match serde_json::from_str(json) {
        Ok(whole) => collect(whole, false, &mut pieces),
        Err(_) => {
            for line in json.lines() {
                match serde_json::from_str(line) {
                    Ok(entry) => collect(entry, false, &mut pieces),
                    Err(_) => pieces.push(line.to_owned()),
                }
            }
        }
    }
    // Where line ends are kept, a piece without one is the first part of a line.
    let keeps_line_ends = pieces.iter().filter(|piece| piece.ends_with('\n')).count() > pieces.len() / 2;
    pieces.join(if keeps_line_ends { "" } else { "\n" })
}

fn collect(value: Value, is_text: bool, pieces: &mut Vec<String>) {
    match value {
        Value::String(text) if is_text => pieces.push(text),
        Value::Array(items) => {
            for item in items {
                collect(item, is_text, pieces);
            }
        }
        Value::Object(entries) => {
            for (key, item) in entries {
                // A notebook keeps a traceback as lines with no ends.
                let item = match (key.as_str(), item) {
                    ("traceback", Value::Array(lines)) => {
                        lines.iter().filter_map(Value::as_str).flat_map(|line| [line, "\n"]).collect::<String>().into()
                    }
                    (_, item) => item,
                };
                collect(item, TEXT_KEYS.contains(&key.as_str()), pieces);
            }
        }
        _ => {}
    }
}
