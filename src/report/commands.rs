//! The commands that a report suggests, spelt so that they can be pasted and look at the same run.

use std::path::Path;

use crate::engine::Setup;

/// A file and the flags of its setup.
pub struct Commands {
    arguments: Vec<String>,
}

impl Commands {
    pub fn new(file: &Path, setup: &Setup) -> Self {
        let file = match &*file.to_string_lossy() {
            // Standard input cannot be read again, and the sandbox has no name.
            "-" | "" => "FILE".to_owned(),
            name if name.starts_with('-') => format!("./{name}"),
            name => name.to_owned(),
        };
        Self { arguments: [vec![file], setup.flags()].concat() }
    }

    /// Such as `vramscope tune 'my job.pickle' --gpu 1`.
    pub fn line(&self, command: &str) -> String {
        let arguments: Vec<String> = self.arguments.iter().map(|argument| shell_word(argument)).collect();
        format!("vramscope {command} {}", arguments.join(" "))
    }
}

/// In quotes, if a shell would otherwise act on any of it.
pub fn shell_word(word: &str) -> String {
    // `shlex` also quotes commas, which would put every SPEC in quotes for no gain.
    let is_harmless = |character: char| character.is_ascii_alphanumeric() || "_-+.,:/@".contains(character);
    if word.chars().all(is_harmless) { word.into() } else { shlex::try_quote(word).unwrap_or_default().into() }
}
