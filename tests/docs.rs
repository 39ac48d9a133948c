//! Holds the docs and the code to each other.

mod common;

use std::path::{Path, PathBuf};

use common::{Desk, in_project};
use regex_lite::Regex;

fn files_under(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flatten().flat_map(|entry| files_under(&entry.path())).collect(),
        Err(_) => vec![path.into()],
    }
}

/// In a `console` block, each `$ vramscope` line is run. The lines under it, but for `…`, must be in its output.
#[test]
fn the_docs_show_real_output() {
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let mut commands = 0;
    for page in pages() {
        let desk = Desk::new();
        let text = std::fs::read_to_string(&page).unwrap();
        for rest in text.split("```console\n").skip(1) {
            let (block, _) = rest.split_once("```").unwrap();
            for example in block.split("$ vramscope ").skip(1) {
                let (command, shown) = example.split_once('\n').unwrap();
                let printed = words(&desk.run(command).succeeded().out);
                for line in shown.lines().filter(|line| line.trim() != "…") {
                    assert!(printed.contains(&words(line)), "{}: `{command}` does not print: {line}", page.display());
                }
                commands += 1;
            }
        }
    }
    assert!(commands > 0);
}

fn pages() -> Vec<PathBuf> {
    let in_root = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md"].map(in_project);
    files_under(&in_project("docs"))
        .into_iter()
        .filter(|path| path.extension().unwrap() == "md")
        .chain(in_root)
        .collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let link = Regex::new(r"\]\(([^)#:]*)(?:#([^)]+))?\)").unwrap();
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase();
        words.chars().filter(|&c| c.is_alphanumeric() || " -".contains(c)).collect::<String>().replace(' ', "-")
    };
    for page in pages() {
        for found in link.captures_iter(&std::fs::read_to_string(&page).unwrap()) {
            let target = if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            let has_heading = found.get(2).is_none_or(|wanted| {
                let text = std::fs::read_to_string(&target).unwrap_or_default();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == wanted.as_str())
            });
            assert!(target.exists() && has_heading, "{}: {}", page.display(), &found[0]);
        }
    }
}

#[test]
fn the_changelog_starts_with_this_version() {
    let text = std::fs::read_to_string(in_project("CHANGELOG.md")).unwrap();
    assert_eq!(text.lines().find_map(|line| line.strip_prefix("## ")), Some(env!("CARGO_PKG_VERSION")));
}

/// The modules that `source` names directly under `root`, as in `root::a::X` or `root::{a::X, b::{Y, Z}}`.
fn modules_used(source: &str, root: &str) -> Vec<String> {
    let first_word = |text: &str| text.trim_start().split(|c: char| !c.is_alphanumeric()).next().unwrap().to_owned();
    let mut modules = Vec::new();
    for path in source.split(&format!("{root}::")).skip(1) {
        let Some(list) = path.strip_prefix('{') else {
            modules.push(first_word(path));
            continue;
        };
        modules.push(first_word(list));
        let mut depth = 0;
        for (at, character) in list.char_indices() {
            match character {
                '{' => depth += 1,
                '}' if depth == 0 => break,
                '}' => depth -= 1,
                ',' if depth == 0 => modules.push(first_word(&list[at + 1..])),
                _ => {}
            }
        }
    }
    modules
}

#[test]
fn imports_are_found_in_every_spelling() {
    let source = "use crate::a::X; use crate::{b::{Y, c}, d,\n e::Z}; fn f() { crate::g::h() }";
    assert_eq!(modules_used(source, "crate"), ["a", "b", "d", "e", "g"]);
}

/// The product's source files in a folder of `src`, each with its text up to its tests.
fn sources(folder: &str) -> Vec<(PathBuf, String)> {
    let mut sources = Vec::new();
    for path in files_under(&in_project("src").join(folder)) {
        let is_test = path.ends_with("tests.rs") || path.parent().is_some_and(|folder| folder.ends_with("tests"));
        if path.extension().is_some_and(|end| end == "rs") && !is_test {
            let text = std::fs::read_to_string(&path).unwrap();
            sources.push((path, text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned()));
        }
    }
    sources
}

/// Checks that each folder of `parent` is in the architecture page's tables, and uses only those listed before it.
fn check_layers(parent: &str, root: &str) {
    let page = std::fs::read_to_string(in_project("docs/architecture.md")).unwrap();
    let row = Regex::new(&format!(r"(?m)^\| `{parent}(\w+)/` \|")).unwrap();
    let layers: Vec<String> = row.captures_iter(&page).map(|found| found[1].to_owned()).collect();
    let entries = in_project("src").join(parent).read_dir().unwrap().flatten();
    let folders = entries.filter(|entry| entry.path().is_dir() && entry.file_name() != "tests");
    assert_eq!(layers.len(), folders.count(), "docs/architecture.md lists {layers:?}");

    for (index, layer) in layers.iter().enumerate() {
        let folder = format!("{parent}{layer}");
        for (path, text) in sources(&folder) {
            // Enough `super`s lead to the same place as `root`.
            let depth = path.strip_prefix(in_project("src").join(&folder)).unwrap().components().count();
            let supers = vec!["super"; depth + usize::from(!path.ends_with("mod.rs"))].join("::");
            for module in [modules_used(&text, root), modules_used(&text, &supers)].concat() {
                assert!(!layers[index + 1..].contains(&module), "{} uses {module}", path.display());
            }
        }
    }
}

#[test]
fn no_two_types_have_one_name() {
    let definition = Regex::new(r"(?m)^(?:pub\S* )?(?:struct|enum|trait) (\w+)").unwrap();
    let mut homes = std::collections::BTreeMap::new();
    for (path, text) in sources("") {
        // Each subcommand has its `Arguments`, and some systems have `Descendants` of their own.
        for found in definition.captures_iter(&text).filter(|found| !["Arguments", "Descendants"].contains(&&found[1]))
        {
            let other = homes.insert(found[1].to_owned(), path.clone());
            assert!(other.is_none_or(|other| other == path), "{} has a second {}", path.display(), &found[1]);
        }
    }
    assert!(homes.len() > 500);
}

#[test]
fn imports_follow_the_layers_of_the_architecture_page() {
    check_layers("", "crate");
    check_layers("tui/", "crate::tui");
}
