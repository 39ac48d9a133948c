//! What is known of an allocator apart from any run of it: its name, its rules, and how people use and tune it.

use std::sync::Arc;

use super::{AllocContext, Policy, Spec};
use crate::workload::Workload;

/// Sets a policy up on an empty heap, or says why the device is too small for it. Only a plan may look at the workload.
pub type PolicyFactory = Arc<dyn Fn(&mut AllocContext, &Workload) -> Result<Box<dyn Policy>, String> + Send + Sync>;

pub struct AllocatorInfo {
    pub name: &'static str,
    /// The code that it is a model of.
    pub source: &'static str,
    /// How it works, a sentence each, for the help pages.
    pub rules: &'static [&'static str],
    /// Options as they are typed, for the help and for completion.
    pub examples: &'static [&'static str],
    /// Reads what follows the name's comma in a SPEC.
    pub configure: fn(&str) -> Result<PolicyFactory, String>,
    /// Set for an allocator that real jobs run on, and whose recordings we read.
    pub framework: Option<&'static Framework>,
    /// Set for an allocator that has settings worth a search.
    pub tunables: Option<&'static Tunables>,
}

/// How a report speaks to the users of an allocator.
pub struct Framework {
    pub name: &'static str,
    /// The option that limits a process to a share of the device. A policy that has one enforces every limit itself.
    pub limit_option: Option<&'static str>,
    /// The option that limits it to a number of bytes.
    pub size_limit_option: Option<&'static str>,
    /// The call by which a program sets that limit.
    pub limit_call: Option<&'static str>,
    /// The lines that make a program write a file with a history. Empty if `record` has no hook for it.
    pub recording_code: &'static [&'static str],
    /// Set if its users have no history to replay, and so get advice that was not tried.
    pub remedies: Option<&'static FrameworkAdvice>,
}

/// Each follows "In general,".
pub struct FrameworkAdvice {
    pub for_scattered_segments: &'static str,
    pub for_fragmentation: &'static str,
    pub for_more_room: &'static str,
    pub for_unknown: &'static str,
}

/// What `tune` searches.
pub struct Tunables {
    /// The environment variable by which a job takes the options as they are, if there is one.
    pub variable: Option<&'static str>,
    /// What a user does to give a job these options.
    pub how_to_set: fn(&str) -> String,
    /// The setting that helps most often.
    pub first_to_try: &'static str,
    /// The settings to try one at a time on a workload, the most promising first.
    pub singles: fn(&Workload) -> Vec<String>,
    /// Keys whose best values are then tried together.
    pub pairs: &'static [[&'static str; 2]],
    /// The keys that a recommendation replaces. The job keeps its other options.
    pub searched_keys: &'static [&'static str],
    /// The release that a setting needs, unless the job is known to have it.
    pub needs_version: fn(&Spec, &Workload) -> Option<&'static str>,
    /// Why the job may be unable to use a setting, whatever a replay says.
    pub objection: fn(&Spec, &Workload) -> Option<&'static str>,
    /// The options of a SPEC that do harm or nothing, given whether the job is known to have a limit.
    pub suspicions: fn(&Spec, bool) -> Vec<SuspectOption>,
}

pub struct SuspectOption {
    pub key: &'static str,
    /// What follows the option in a sentence.
    pub reason: &'static str,
}
