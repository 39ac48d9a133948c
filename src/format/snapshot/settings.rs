//! The allocator's settings. A snapshot has only the last string that was set, so its other fields and events correct that.

use super::values::{Value, Values};
use crate::base::{MAX_SIZE, MIB};
use crate::workload::{Action, Step};

const EXPANDABLE: &str = "expandable_segments:True";
const NOT_EXPANDABLE: &str = "expandable_segments:False";

pub struct RecordedSettings {
    /// Those in force at the end.
    pub conf: String,
    pub are_changed: bool,
}

/// `has_pages_at_dump` is `None` if the dump has no segments.
pub fn read(values: &Values, top: Value, has_pages_at_dump: Option<bool>, steps: &[Step]) -> RecordedSettings {
    let fields = values.get(top, "allocator_settings").unwrap_or(Value::OPAQUE);
    let stated = values.string(fields, "PYTORCH_CUDA_ALLOC_CONF").or(values.string(fields, "PYTORCH_ALLOC_CONF"));
    corrected(stated.unwrap_or(""), values.number(fields, "max_split_size"), has_pages_at_dump, steps)
}

pub fn corrected(
    stated: &str,
    split_limit: Option<u64>,
    has_pages_at_dump: Option<bool>,
    steps: &[Step],
) -> RecordedSettings {
    let stated: String = stated.split_whitespace().collect();
    let mut options: Vec<String> = stated.split(',').filter(|option| !option.is_empty()).map(String::from).collect();

    let growth = PoolGrowth::of(steps);
    let is_expandable = match growth.last {
        Some(action) => action == Action::SegmentMap,
        None => has_pages_at_dump == Some(true) || growth.has_pages,
    };
    let is_turned_off = is_expandable && options.iter().any(|option| option == NOT_EXPANDABLE);
    if is_expandable && !options.iter().any(|option| option == EXPANDABLE) {
        options.retain(|option| option != NOT_EXPANDABLE);
        options.push(EXPANDABLE.into());
    } else if !is_expandable && (growth.last.is_some() || has_pages_at_dump.is_some()) {
        // Some platforms accept the setting and ignore it.
        options.retain(|option| option != EXPANDABLE);
    }
    if let Some(limit @ 1..MAX_SIZE) = split_limit
        && !stated.contains("max_split_size_mb")
    {
        options.push(format!("max_split_size_mb:{}", limit / MIB));
    }
    RecordedSettings { conf: options.join(","), are_changed: growth.is_mixed || is_turned_off }
}

/// How the default pool got its memory. A private one may have an allocator of its own.
#[derive(Default)]
struct PoolGrowth {
    last: Option<Action>,
    /// Both by whole segments and by pages.
    is_mixed: bool,
    /// Whether any pool has mapped or unmapped pages.
    has_pages: bool,
}

impl PoolGrowth {
    fn of(steps: &[Step]) -> Self {
        let mut growth = Self::default();
        for entry in steps.iter().filter_map(Step::entry) {
            growth.has_pages |= matches!(entry.action, Action::SegmentMap | Action::SegmentUnmap);
            if entry.action.grows() && !entry.pool.is_private() {
                growth.is_mixed |= growth.last.is_some_and(|last| last != entry.action);
                growth.last = Some(entry.action);
            }
        }
        growth
    }
}
