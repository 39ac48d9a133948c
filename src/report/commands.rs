//! The commands that a report suggests, spelt so that they can be pasted and look at the same run.

use std::path::Path;

use crate::base::shell_word;
use crate::engine::Setup;

/// A file and the flags of its setup.
pub struct Commands {
    arguments: Vec<String>,
}

impl Commands {
    pub fn new(file: &Path, setup: &Setup) -> Self {
        Self { arguments: [vec![file_argument(file)], setup.flags()].concat() }
    }

    /// Such as `vramscope tune 'my job.pickle' --gpu 1`.
    pub fn line(&self, command: &str) -> String {
        let arguments: Vec<String> = self.arguments.iter().map(|argument| shell_word(argument)).collect();
        format!("vramscope {command} {}", arguments.join(" "))
    }
}

/// How a command names a file.
pub fn file_argument(file: &Path) -> String {
    match &*file.to_string_lossy() {
        // Standard input cannot be read again, and the sandbox has no name.
        "-" | "" => "FILE".to_owned(),
        name if name.starts_with('-') => format!("./{name}"),
        name => name.to_owned(),
    }
}
