//! The commands that a report suggests, spelt so that they can be pasted and look at the same run.

use std::ffi::OsString;
use std::path::Path;

use crate::analysis::Oom;
use crate::base::{MIB, exact_size, shell_word};
use crate::device::Card;
use crate::engine::Setup;
use crate::workload::Workload;

/// A file and the flags of its setup.
pub struct Commands {
    arguments: Vec<String>,
    /// The command that ran the job, if it is known.
    program: Option<String>,
}

impl Commands {
    pub fn new(file: &Path, setup: &Setup) -> Self {
        Self { arguments: [vec![file_argument(file)], setup.flags()].concat(), program: None }
    }

    pub fn with_program(self, command: &[OsString]) -> Self {
        let words: Vec<String> = command.iter().map(|word| shell_word(&word.to_string_lossy())).collect();
        Self { program: Some(words.join(" ")), ..self }
    }

    pub fn without_file(&self) -> Self {
        let arguments = [&[file_argument(Path::new(""))], &self.arguments[1..]].concat();
        Self { arguments, program: self.program.clone() }
    }

    pub fn file(&self) -> String {
        shell_word(&self.arguments[0])
    }

    /// For the card of that OOM, or one like it with as much room.
    pub fn dry_run(&self, oom: &Oom, workload: &Workload) -> String {
        let process = workload.evidence.process();
        let name = process.and_then(|process| process.card.as_deref());
        let room = oom.attainable();
        let card =
            Card::most_like(name, process.and_then(|process| process.capability), oom.card_total.unwrap_or(room));
        let is_as_in_table = card.capacity().abs_diff(room) <= room / 100;
        let capacity =
            if is_as_in_table { String::new() } else { format!(" --capacity {}", exact_size(room / MIB * MIB)) };
        format!(
            "vramscope dry-run --card {}{capacity} -- {}",
            card.name,
            self.program.as_deref().unwrap_or("YOUR COMMAND")
        )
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
