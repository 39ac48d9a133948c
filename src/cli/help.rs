//! The first page of `--help`, and the man page.

use std::io::{self, Write};
use std::path::Path;

use clap::{Command, CommandFactory};

use super::Arguments;
use crate::base::nearest;
use crate::format::built_in_names;

/// The commands, by what a person is trying to do.
const GROUPS: [(&str, &[&str]); 4] = [
    ("After an out-of-memory error", &["explain", "record", "dry-run", "fit", "tune", "diff", "shrink"]),
    ("To learn or teach how allocators work", &["run", "screenshot", "slides"]),
    ("To build or choose an allocator", &["starter", "compare", "plan"]),
    ("To set up", &["doctor", "completions", "man"]),
];

/// The parser, with its commands listed in groups. Clap has only one list of them, so that is hidden and these stand in its place.
pub fn grouped_parser() -> Command {
    let mut parser = Arguments::command();
    let heading = *parser.get_styles().get_header();
    let literal = *parser.get_styles().get_literal();
    let mut list = String::from("With no command it opens the inspector, on FILE or on the lessons.\n");
    for (title, names) in GROUPS {
        list += &format!("\n{heading}{title}:{heading:#}\n");
        for command in names.iter().filter_map(|name| parser.find_subcommand(name)) {
            list += &format!(
                "  {literal}{:<12}{literal:#} {}\n",
                command.get_name(),
                command.get_about().unwrap_or_default()
            );
        }
    }
    parser = parser.override_usage("vramscope [OPTIONS] [FILE]...\n       vramscope COMMAND ...");
    let template = format!("{{about}}\n\n{{usage-heading}} {{usage}}\n\n{list}\n{{all-args}}{{after-help}}");
    parser.mut_subcommands(|command| command.hide(true)).help_template(template)
}

/// A first word that is no command is taken as a file, so the parser cannot catch a slip.
pub fn mistyped_command(file: &Path) -> Option<&'static str> {
    let word = file
        .to_str()
        .filter(|word| !file.exists() && word.chars().all(|c| c.is_alphabetic() || c == '-' || c == '_'))?;
    let commands = || GROUPS.iter().flat_map(|(_, names)| names.iter().copied());
    let meant = nearest(word, commands().chain(built_in_names()))?;
    commands().find(|&command| command == meant)
}

/// One page, with the options of every subcommand.
pub fn man_page(out: &mut dyn Write) -> io::Result<()> {
    let command = Arguments::command();
    clap_mangen::Man::new(command.clone()).render(out)?;
    for subcommand in command.get_subcommands().filter(|subcommand| subcommand.get_arguments().next().is_some()) {
        let mut section = Vec::new();
        clap_mangen::Man::new(subcommand.clone()).render_options_section(&mut section)?;
        let heading = format!(".SH \"VRAMSCOPE {}\"", subcommand.get_name().to_uppercase());
        out.write_all(String::from_utf8_lossy(&section).replace(".SH OPTIONS", &heading).as_bytes())?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slip_of_a_command_is_caught_and_a_built_in_name_is_not() {
        assert_eq!(mistyped_command("explian".as_ref()), Some("explain"));
        assert_eq!(mistyped_command("tune.pickle".as_ref()), None);
        for name in built_in_names() {
            assert_eq!(mistyped_command(name.as_ref()), None, "{name}");
        }
    }

    #[test]
    fn every_command_is_in_one_group() {
        let mut listed: Vec<&str> = GROUPS.iter().flat_map(|(_, names)| names.iter().copied()).collect();
        let parser = Arguments::command();
        let mut all: Vec<&str> = parser.get_subcommands().map(Command::get_name).collect();
        listed.sort_unstable();
        all.sort_unstable();
        assert_eq!(listed, all);
    }
}
