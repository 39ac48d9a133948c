//! A log inside JSON: the lines that Docker and log collectors keep, or the outputs of a notebook.

use serde_json::Value;

const TEXT_KEYS: [&str; 6] = ["log", "text", "textPayload", "message", "MESSAGE", "msg"];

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
                collect(item, TEXT_KEYS.contains(&key.as_str()), pieces);
            }
        }
        _ => {}
    }
}
