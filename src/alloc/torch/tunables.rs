//! Which of PyTorch's settings are worth a search, and which releases and systems take them.

use crate::alloc::{Spec, SuspectOption, Tunables};
use crate::base::{MIB, shell_word};
use crate::workload::{ExpandableRisk, Step, VersionBound, Workload};

const VARIABLE: &str = "PYTORCH_CUDA_ALLOC_CONF";
const EXPANDABLE: &str = "expandable_segments:True";
const SPLIT_LIMITS: [u64; 6] = [32, 64, 128, 256, 512, 1024];
const DIVISIONS: [u64; 3] = [4, 8, 16];
const SEGMENT_SIZES: [u64; 2] = [12, 64];
/// The collector runs only under a limit, so one just below the whole device comes with it.
const COLLECTOR: &str = "garbage_collection_threshold:0.8,per_process_memory_fraction:0.999";
/// 2.8 refuses these keys, and 2.11 takes them.
const NEW_KEYS: [&str; 2] = ["large_segment_size_mb", "per_process_memory_fraction"];

pub const TUNABLES: Tunables = Tunables {
    variable: Some(VARIABLE),
    how_to_set: |options| format!("{VARIABLE}={}", shell_word(options)),
    first_to_try: EXPANDABLE,
    singles,
    // Expandable segments and a split limit together crash older versions, and gain nothing in newer ones.
    pairs: &[
        ["expandable_segments", "roundup_power2_divisions"],
        ["expandable_segments", "large_segment_size_mb"],
        ["max_split_size_mb", "roundup_power2_divisions"],
        ["max_split_size_mb", "large_segment_size_mb"],
    ],
    searched_keys: &[
        "expandable_segments",
        "max_split_size_mb",
        "max_non_split_rounding_mb",
        "roundup_power2_divisions",
        "large_segment_size_mb",
        "garbage_collection_threshold",
        "expandable_segments_reserve",
        "throw_on_cudamalloc_oom",
    ],
    needs_version,
    objection,
    suspicions,
};

fn singles(workload: &Workload) -> Vec<String> {
    let largest = workload.steps.iter().filter_map(Step::request).map(|request| request.size).max().unwrap_or(0);
    let mut settings = vec![EXPANDABLE.to_owned()];
    for limit in SPLIT_LIMITS {
        if limit * MIB <= largest {
            settings.push(format!("max_split_size_mb:{limit}"));
        }
    }
    settings.extend(DIVISIONS.map(|count| format!("roundup_power2_divisions:{count}")));
    if !matches!(workload.evidence.version(), Some(VersionBound::AtMost(..))) {
        settings.extend(SEGMENT_SIZES.map(|size| format!("large_segment_size_mb:{size}")));
        settings.push(COLLECTOR.into());
    }
    settings
}

fn needs_version(spec: &Spec, workload: &Workload) -> Option<&'static str> {
    let takes_new_keys = workload.evidence.version().is_none_or(|version| version.is_at_least(2, 11));
    (!takes_new_keys && NEW_KEYS.iter().any(|key| spec.has_key(key))).then_some("2.11")
}

fn objection(spec: &Spec, workload: &Workload) -> Option<&'static str> {
    if !spec.each_option().any(|option| option == EXPANDABLE) {
        return None;
    }
    ExpandableRisk::of_recording(&workload.stacks, workload.evidence.process()).map(ExpandableRisk::warning)
}

fn suspicions(spec: &Spec, has_limit: bool) -> Vec<SuspectOption> {
    let mut found = Vec::new();
    if spec.option("expandable_segments") == Some(EXPANDABLE) {
        let reason =
            "beside expandable segments keeps small requests out of large free blocks, so new pages are mapped instead";
        found.push(SuspectOption { key: "max_split_size_mb", reason });
        let reason = "caps each expandable segment, so a larger request fails however much is free";
        found.push(SuspectOption { key: "expandable_segments_reserve", reason });
    }
    if !has_limit {
        let reason = "does nothing unless the program also sets a memory fraction, and the file shows none";
        found.push(SuspectOption { key: "garbage_collection_threshold", reason });
    }
    if !has_limit && spec.option("throw_on_cudamalloc_oom") == Some("throw_on_cudamalloc_oom:True") {
        let reason = "fails a request that would overfill the card without first releasing the cache, and such a failure \
                      leaves no event in a history";
        found.push(SuspectOption { key: "throw_on_cudamalloc_oom", reason });
    }
    found
}
