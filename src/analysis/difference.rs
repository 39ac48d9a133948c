//! What is live at one moment, against another: of the same run, or of a run before a change.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::job::Makeup;
use crate::workload::{LineId, Role, StackId, Stacks};

/// A function with more sites is matched by its line numbers alone.
const MOST_LINES: usize = 200;

#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub makeup: &'a Makeup,
    pub stacks: &'a Stacks,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Change {
    pub before: u64,
    pub after: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trend {
    Same,
    New,
    Larger,
    Smaller,
    Gone,
}

impl Change {
    pub fn trend(self) -> Trend {
        match self {
            _ if self.before == self.after => Trend::Same,
            Self { before: 0, .. } => Trend::New,
            Self { after: 0, .. } => Trend::Gone,
            _ if self.after > self.before => Trend::Larger,
            _ => Trend::Smaller,
        }
    }

    pub fn size(self) -> u64 {
        self.before.abs_diff(self.after)
    }
}

/// With neither line, it is of the blocks that have no site.
#[derive(Clone, Copy, Debug)]
pub struct SiteChange {
    pub line_before: Option<LineId>,
    pub line_after: Option<LineId>,
    pub bytes: Change,
}

/// Each list has the largest change first.
pub struct Difference {
    pub roles: Vec<RoleChange>,
    pub sites: Vec<SiteChange>,
}

pub struct RoleChange {
    pub role: Role,
    pub bytes: Change,
    pub sites: Vec<SiteChange>,
}

/// By file and function, the numbers of the lines that are sites anywhere in a run.
type Functions<'a> = BTreeMap<(&'a str, &'a str), BTreeMap<i64, LineId>>;

impl Difference {
    pub fn between(before: Side, after: Side) -> Self {
        let counterparts = counterparts(before.stacks, after.stacks);
        let sites = |role: Option<Role>| {
            let mut changes = BTreeMap::new();
            let origins: BTreeMap<LineId, LineId> = counterparts.iter().map(|(&old, &new)| (new, old)).collect();
            for site in before.makeup.sites(role, before.stacks) {
                let key = (site.line, site.line.and_then(|line| counterparts.get(&line).copied()));
                changes.entry(key).or_insert(Change::default()).before += site.bytes;
            }
            for site in after.makeup.sites(role, after.stacks) {
                let key = (site.line.and_then(|line| origins.get(&line).copied()), site.line);
                changes.entry(key).or_insert(Change::default()).after += site.bytes;
            }
            let mut sites: Vec<SiteChange> = changes
                .into_iter()
                .map(|((line_before, line_after), bytes)| SiteChange { line_before, line_after, bytes })
                .collect();
            sites.sort_by_key(|site| Reverse((site.bytes.size(), site.bytes.after)));
            sites
        };
        let mut roles = Vec::new();
        for role in Role::ALL {
            let bytes = Change { before: before.makeup.by_role[role], after: after.makeup.by_role[role] };
            if bytes != Change::default() {
                roles.push(RoleChange { role, bytes, sites: sites(Some(role)) });
            }
        }
        roles.sort_by_key(|role| Reverse((role.bytes.size(), role.bytes.after)));
        Self { roles, sites: sites(None) }
    }
}

/// A file that only one run has is known by its name alone, since the runs may be of two checkouts.
fn functions<'a>(stacks: &'a Stacks, others: &Stacks) -> Functions<'a> {
    let shared: BTreeSet<&str> = others.lines().map(|line| &*line.file).collect();
    let mut functions = Functions::new();
    for site in (0..stacks.count()).filter_map(|stack| stacks.site(StackId::new(stack))) {
        let line = stacks.line(site.line);
        let file = if shared.contains(&*line.file) {
            &line.file
        } else {
            line.file.rsplit(['/', '\\']).next().unwrap_or_default()
        };
        functions.entry((file, site.function)).or_default().insert(line.number.map_or(0, i64::from), site.line);
    }
    functions
}

/// For each site of the earlier run, the one that it has become.
fn counterparts(before: &Stacks, after: &Stacks) -> BTreeMap<LineId, LineId> {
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
    if old.len().max(new.len()) > MOST_LINES {
        return old.keys().any(|number| new.contains_key(number)).then_some(0);
    }
    let mut votes: BTreeMap<i64, usize> = BTreeMap::new();
    for shift in old.keys().flat_map(|from| new.keys().map(move |to| to - from)) {
        *votes.entry(shift).or_default() += 1;
    }
    let (shift, count) = votes.into_iter().max_by_key(|&(shift, count)| (count, Reverse(shift.abs())))?;
    (count > 1 || shift == 0 || old.len() == 1 && new.len() == 1).then_some(shift)
}
