//! Which line of one run has become which line of another, when the program was edited in between.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::workload::{LineId, StackId, Stacks};

/// A function with more sites is matched by its line numbers alone.
const MAX_LINES: usize = 200;

/// By file and function, the numbers of the lines that are sites anywhere in a run.
type Functions<'a> = BTreeMap<(&'a str, &'a str), BTreeMap<i64, LineId>>;

/// A file that only one run has is known by its name alone, since the runs may be of two checkouts.
fn functions<'a>(stacks: &'a Stacks, others: &Stacks) -> Functions<'a> {
    let shared: BTreeSet<&str> = others.lines().map(|line| &*line.file).collect();
    let mut functions = Functions::new();
    for site in (0..stacks.count()).filter_map(|stack| stacks.site(StackId::new(stack))) {
        let line = stacks.line(site.line);
        let file = if shared.contains(&*line.file) { &line.file } else { line.file_name() };
        functions.entry((file, site.function)).or_default().insert(line.number.map_or(0, i64::from), site.line);
    }
    functions
}

/// For each site of the earlier run, the one that it has become.
pub fn counterparts(before: &Stacks, after: &Stacks) -> BTreeMap<LineId, LineId> {
    let later = functions(after, before);
    let mut counterparts = BTreeMap::new();
    for (function, mut old) in functions(before, after) {
        let Some(mut new) = later.get(&function).cloned() else { continue };
        // An edit above a function moves all its lines alike, and one inside it moves the rest further.
        while let Some(shift) = likeliest_shift(&old, &new) {
            old.retain(|number, line| {
                new.remove(&(number + shift)).map(|moved| counterparts.insert(*line, moved)).is_none()
            });
        }
    }
    counterparts
}

/// The one that explains most lines. One line that moves alone is believed only if no other is left to be it.
fn likeliest_shift(old: &BTreeMap<i64, LineId>, new: &BTreeMap<i64, LineId>) -> Option<i64> {
    if old.len().max(new.len()) > MAX_LINES {
        return old.keys().any(|number| new.contains_key(number)).then_some(0);
    }
    let mut votes: BTreeMap<i64, usize> = BTreeMap::new();
    for shift in old.keys().flat_map(|from| new.keys().map(move |to| to - from)) {
        *votes.entry(shift).or_default() += 1;
    }
    let (shift, count) = votes.into_iter().max_by_key(|&(shift, count)| (count, Reverse(shift.abs())))?;
    (count > 1 || shift == 0 || old.len() == 1 && new.len() == 1).then_some(shift)
}
