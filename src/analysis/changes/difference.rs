//! What is live at one moment, against another: of the same run, or of a run before a change.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use crate::job::RoleBreakdown;
use crate::job::counterparts;
use crate::workload::{LineId, Role, Stacks};

#[derive(Clone, Copy)]
pub struct ComparedRun<'a> {
    pub breakdown: &'a RoleBreakdown,
    pub stacks: &'a Stacks,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct ByteChange {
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

impl ByteChange {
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
    pub bytes: ByteChange,
}

/// Each list has the largest change first.
pub struct Difference {
    pub roles: Vec<RoleChange>,
    pub sites: Vec<SiteChange>,
}

pub struct RoleChange {
    pub role: Role,
    pub bytes: ByteChange,
    pub sites: Vec<SiteChange>,
}

impl Difference {
    pub fn between(before: ComparedRun, after: ComparedRun) -> Self {
        let counterparts = counterparts(before.stacks, after.stacks);
        let sites = |role: Option<Role>| {
            let mut changes = BTreeMap::new();
            let origins: BTreeMap<LineId, LineId> = counterparts.iter().map(|(&old, &new)| (new, old)).collect();
            for site in before.breakdown.sites(role, before.stacks) {
                let key = (site.line, site.line.and_then(|line| counterparts.get(&line).copied()));
                changes.entry(key).or_insert(ByteChange::default()).before += site.bytes;
            }
            for site in after.breakdown.sites(role, after.stacks) {
                let key = (site.line.and_then(|line| origins.get(&line).copied()), site.line);
                changes.entry(key).or_insert(ByteChange::default()).after += site.bytes;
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
            let bytes = ByteChange { before: before.breakdown.by_role[role], after: after.breakdown.by_role[role] };
            if bytes != ByteChange::default() {
                roles.push(RoleChange { role, bytes, sites: sites(Some(role)) });
            }
        }
        roles.sort_by_key(|role| Reverse((role.bytes.size(), role.bytes.after)));
        Self { roles, sites: sites(None) }
    }
}
