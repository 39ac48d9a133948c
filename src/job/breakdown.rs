//! What is live at one moment, by role and by stack.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use serde::{Serialize, Serializer};

use super::Job;
use crate::base::{FastMap, MIB};
use crate::heap::{AllocationInfo, Heap, State};
use crate::workload::{LineId, Role, StackId, Stacks, TensorShape, Workload};

/// How many named tensors are kept.
const NAMED: usize = 5;
/// A kept graph leaves blocks of at least this many stacks in each layer. A cache of keys and values leaves two.
const STACKS_OF_A_GRAPH: usize = 5;

/// Requested bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ByRole([u64; Role::ALL.len()]);

impl Index<Role> for ByRole {
    type Output = u64;

    fn index(&self, role: Role) -> &u64 {
        &self.0[role as usize]
    }
}

impl IndexMut<Role> for ByRole {
    fn index_mut(&mut self, role: Role) -> &mut u64 {
        &mut self.0[role as usize]
    }
}

impl Serialize for ByRole {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(Role::ALL.map(|role| (role.name(), self[role])))
    }
}

impl ByRole {
    pub fn total(&self) -> u64 {
        self.0.iter().copied().fold(0, u64::saturating_add)
    }

    /// The roles that have any, most first.
    pub fn ranked(&self) -> Vec<Role> {
        let mut roles: Vec<Role> = Role::ALL.into_iter().filter(|&role| self[role] > 0).collect();
        roles.sort_by_key(|&role| Reverse(self[role]));
        roles
    }
}

/// The blocks of one role, one stack and one holder.
#[derive(Clone, Debug)]
pub struct StackGroup {
    pub role: Role,
    pub stack: StackId,
    /// Its path, as the nearest search found it.
    pub holder: Option<Arc<str>>,
    pub bytes: u64,
}

/// The blocks with one innermost Python frame outside `torch`.
#[derive(Clone, Copy, Debug)]
pub struct CallSite {
    /// `None` for those with no such frame.
    pub line: Option<LineId>,
    pub bytes: u64,
}

impl CallSite {
    /// Most bytes first.
    pub fn gather(by_stack: impl Iterator<Item = (StackId, u64)>, stacks: &Stacks) -> Vec<Self> {
        let mut sites = BTreeMap::new();
        for (stack, bytes) in by_stack {
            let line = stacks.site(stack).map(|frame| frame.line);
            sites.entry(line).or_insert(Self { line, bytes: 0 }).bytes += bytes;
        }
        let mut sites: Vec<Self> = sites.into_values().collect();
        sites.sort_by_key(|site| Reverse(site.bytes));
        sites
    }
}

#[derive(Clone, Debug)]
pub struct NamedTensor {
    pub name: String,
    pub bytes: u64,
    pub shape: Option<TensorShape>,
    /// Whether it is a weight, a gradient or an optimizer's state.
    pub is_models: bool,
}

#[derive(Clone, Debug, Default)]
pub struct RoleBreakdown {
    pub by_role: ByRole,
    pub groups: Vec<StackGroup>,
    /// The largest that the program named.
    pub named: Vec<NamedTensor>,
    /// How many stacks of a forward pass have several live blocks.
    repeated_stacks: usize,
}

impl RoleBreakdown {
    /// Of the heap after `position` steps.
    pub fn of(heap: &Heap, position: usize, workload: &Workload, job: &Job) -> Self {
        let let_go = workload.just_freed(position);
        let mut breakdown = Self::default();
        let mut groups = FastMap::<(Role, StackId, Option<&str>), (u64, usize)>::default();
        let mut named: Vec<AllocationInfo> = Vec::new();
        for block in heap.blocks().map(|id| &heap[id]).filter(|block| block.state == State::Used) {
            let Some(allocation) = block.allocation.filter(|allocation| Some(allocation.buffer) != let_go) else {
                continue;
            };
            let role = job.role(allocation);
            breakdown.by_role[role] += allocation.requested;
            let holder = job.holder(allocation, position);
            let (bytes, blocks) = groups.entry((role, allocation.stack, holder)).or_default();
            *bytes += allocation.requested;
            *blocks += 1;
            breakdown.repeated_stacks +=
                usize::from(matches!(role, Role::Activations | Role::Temporaries) && *blocks == 2);
            if job.name(allocation).is_some() || holder.is_some() && allocation.requested >= MIB {
                named.push(allocation);
            }
        }
        let group = |((role, stack, holder), (bytes, _)): ((_, _, Option<&str>), _)| StackGroup {
            role,
            stack,
            holder: holder.map(Arc::from),
            bytes,
        };
        breakdown.groups = groups.into_iter().map(group).collect();
        breakdown.groups.sort_by_key(|group| (group.role, group.stack, group.holder.clone()));
        named.sort_by_key(|allocation| Reverse(allocation.requested));
        for &allocation in named.iter().take(NAMED) {
            let tensor = job.found.near(allocation.buffer, allocation.born, position).map(|seen| seen.tensor);
            breakdown.named.push(NamedTensor {
                name: job.name(allocation).or(tensor.map(|tensor| &*tensor.name)).unwrap_or_default().into(),
                bytes: allocation.requested,
                is_models: matches!(job.role(allocation), Role::Weights | Role::Gradients | Role::Optimizer),
                shape: tensor.and_then(|tensor| tensor.whole_shape().cloned()),
            });
        }
        breakdown
    }

    /// Whether the forward pass keeps what a backward one would need.
    pub fn keeps_graph(&self) -> bool {
        self.repeated_stacks >= STACKS_OF_A_GRAPH
    }

    /// Of one role, or of all. Most bytes first.
    pub fn sites(&self, role: Option<Role>, stacks: &Stacks) -> Vec<CallSite> {
        let groups = self.groups.iter().filter(|group| role.is_none_or(|role| role == group.role));
        CallSite::gather(groups.map(|group| (group.stack, group.bytes)), stacks)
    }
}
