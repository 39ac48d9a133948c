//! Runs the user's editor at a line of the program.

use std::path::Path;
use std::process::Command;

use crate::format::python_file;
use crate::report::no_source;
use crate::workload::SourceLine;

/// `$VISUAL` or `$EDITOR`, with its own arguments and then the place. No shell sees the path, which comes from a file.
pub fn command(line: &SourceLine) -> Result<Command, String> {
    let path =
        python_file(Path::new(&*line.file)).map_err(|why| format!("{} {}.", line.file_name(), no_source(why)))?;
    let chosen = ["VISUAL", "EDITOR"].into_iter().filter_map(|name| shlex::split(&std::env::var(name).ok()?));
    let words = chosen.into_iter().find(|words| !words.is_empty()).ok_or("Set $EDITOR to open the file.")?;
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).args(place(&words[0], &path, line.number.unwrap_or(1)));
    Ok(command)
}

fn place(editor: &str, path: &Path, number: u32) -> Vec<String> {
    let path = path.display();
    match Path::new(editor).file_stem().and_then(|name| name.to_str()) {
        Some("code" | "codium" | "cursor") => vec!["--goto".into(), format!("{path}:{number}")],
        Some("subl" | "zed" | "hx") => vec![format!("{path}:{number}")],
        _ => vec![format!("+{number}"), path.to_string()],
    }
}
