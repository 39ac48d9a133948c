//! `PYTORCH_CUDA_ALLOC_CONF`, and the sizes that follow from it.

use crate::alloc::{PassOverRule, SegmentSizeRule, SplitRule, split_options};
use crate::base::{GIB, MIB, shorten, unknown};

pub const GRAIN: u64 = 512;
pub const SMALL_REQUEST: u64 = MIB;
pub const SMALL_SEGMENT: u64 = 2 * MIB;
const OWN_SEGMENT: u64 = 10 * MIB;
const DIVISION_SLOTS: usize = 16;

const KEYS: [&str; 19] = [
    "expandable_segments",
    "max_split_size_mb",
    "max_non_split_rounding_mb",
    "large_segment_size_mb",
    "roundup_power2_divisions",
    "garbage_collection_threshold",
    "per_process_memory_fraction",
    "backend",
    "graph_capture_record_stream_reuse",
    "release_lock_on_cudamalloc",
    "release_lock_on_hipmalloc",
    "throw_on_cudamalloc_oom",
    "expandable_segments_reserve",
    "expandable_segments_reserve_by_class",
    "pinned_use_cuda_host_register",
    "pinned_num_register_threads",
    "pinned_use_background_threads",
    "pinned_reserve_segment_size_mb",
    "pinned_max_round_threshold_mb",
];

#[derive(Clone, Debug, PartialEq)]
pub struct TorchSettings {
    pub large_segment: u64,
    /// Blocks of this size and more are oversize. `u64::MAX` when it is not set.
    pub split_limit: u64,
    pub oversize_slack: u64,
    /// For requests from 2^i MiB, how many steps a power of two is divided into.
    pub divisions: [u64; DIVISION_SLOTS],
    pub garbage_threshold: Option<f64>,
    pub memory_fraction: Option<f64>,
    pub expandable: bool,
    pub range: VirtualRange,
    /// A segment that would not fit on the card fails the request at once, with no retry.
    pub gives_up: bool,
}

/// How many addresses an expandable segment takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum VirtualRange {
    /// An eighth more than the card. No setting makes it longer.
    Full,
    ShareOfCard(f64),
    Gibibytes(f64),
}

impl VirtualRange {
    fn parse(text: &str) -> Option<Self> {
        let positive = |text: &str| text.parse().ok().filter(|&number: &f64| number > 0.0);
        match text.strip_suffix(['G', 'g']) {
            Some(number) => positive(number).map(Self::Gibibytes),
            None => positive(text).map(Self::ShareOfCard),
        }
    }

    pub fn bytes(self, card: u64) -> u64 {
        let full = card.saturating_add(card / 8);
        match self {
            Self::Full => full,
            Self::ShareOfCard(share) => full.min((share * card as f64) as u64),
            Self::Gibibytes(count) => full.min((count * GIB as f64) as u64),
        }
    }
}

impl Default for TorchSettings {
    fn default() -> Self {
        Self {
            large_segment: 20 * MIB,
            split_limit: u64::MAX,
            oversize_slack: 20 * MIB,
            divisions: [0; DIVISION_SLOTS],
            garbage_threshold: None,
            memory_fraction: None,
            expandable: false,
            range: VirtualRange::Full,
            gives_up: false,
        }
    }
}

impl TorchSettings {
    pub fn parse(conf: &str) -> Result<Self, String> {
        let conf: String = conf.split_whitespace().collect();
        let mut pairs = Vec::new();
        for option in split_options(&conf) {
            let no_colon = || format!("write `{}` as key:value, such as expandable_segments:True", shorten(option, 60));
            pairs.push(option.split_once(':').ok_or_else(no_colon)?);
        }
        // The other sizes are checked against the segment size, wherever it stands.
        pairs.sort_by_key(|(key, _)| *key != "large_segment_size_mb");
        let mut settings = Self::default();
        for (key, value) in pairs {
            if !KEYS.contains(&key) && !key.starts_with("pinned_") {
                return Err(unknown("setting", key, &KEYS));
            }
            settings
                .set(key, value)
                .map_err(|allowed| format!("{key} must be {allowed}, not `{}`", shorten(value, 60)))?;
        }
        Ok(settings)
    }

    /// The error says what the key allows.
    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let mebibytes = |least: u64| {
            let number = value.parse::<u32>().ok().map(u64::from).filter(|&number| number >= least);
            number.map(|number| number * MIB).ok_or(format!("a whole number of MiB, at least {least}"))
        };
        let share = |is_allowed: fn(&f64) -> bool, allowed: &str| {
            value.parse().ok().filter(is_allowed).ok_or(allowed.to_owned())
        };
        let switch = || match value {
            "True" | "False" => Ok(value == "True"),
            _ => Err("`True` or `False`".to_owned()),
        };
        match key {
            "large_segment_size_mb" => {
                self.large_segment = mebibytes(OWN_SEGMENT / MIB + 1)?;
                self.oversize_slack = self.large_segment;
            }
            "max_split_size_mb" => self.split_limit = mebibytes(self.large_segment / MIB)?,
            "max_non_split_rounding_mb" => self.oversize_slack = mebibytes(self.large_segment / MIB)?,
            "roundup_power2_divisions" => {
                self.divisions = parse_divisions(value).ok_or("a power of two, or a list such as [256:1,512:2,>:4]")?;
            }
            "garbage_collection_threshold" => {
                self.garbage_threshold = Some(share(|share| *share > 0.0 && *share < 1.0, "between 0 and 1")?);
            }
            "per_process_memory_fraction" => {
                let fraction = share(|share| (0.0..=1.0).contains(share), "from 0 to 1")?;
                self.memory_fraction = (fraction < 1.0).then_some(fraction);
            }
            "expandable_segments" => self.expandable = switch()?,
            "expandable_segments_reserve" => {
                self.range =
                    VirtualRange::parse(value).ok_or("a share of the card such as 0.5, or a size such as 40G")?;
            }
            "throw_on_cudamalloc_oom" => self.gives_up = switch()?,
            "backend" if value != "native" => return Err("`native`, the only backend that is modelled".into()),
            "graph_capture_record_stream_reuse" | "release_lock_on_cudamalloc" => _ = switch()?,
            _ => {}
        }
        Ok(())
    }

    /// `None` if the size would overflow.
    #[inline]
    pub fn round(&self, size: u64) -> Option<Rounded> {
        let slot = ((size / MIB).max(1).ilog2() as usize).min(DIVISION_SLOTS - 1);
        let divisions = self.divisions[slot];
        let multiple = if divisions > 1 && size > GRAIN * divisions {
            1 << size.ilog2() >> divisions.trailing_zeros()
        } else {
            GRAIN
        };
        // Every multiple is a power of two, and a mask is much cheaper than a division.
        Some(Rounded { size: size.max(1).checked_add(multiple - 1)? & !(multiple - 1), multiple })
    }

    /// The segment that a rounded request would need.
    pub fn segment_for(&self, size: u64) -> NewSegment {
        if size <= SMALL_REQUEST {
            NewSegment { size: SMALL_SEGMENT, rule: SegmentSizeRule::SmallPool }
        } else if size < OWN_SEGMENT {
            NewSegment { size: self.large_segment, rule: SegmentSizeRule::LargePool }
        } else {
            NewSegment {
                size: size.checked_next_multiple_of(SMALL_SEGMENT).unwrap_or(u64::MAX),
                rule: SegmentSizeRule::RoundedRequest,
            }
        }
    }

    pub fn page(&self, small: bool) -> u64 {
        if small { SMALL_SEGMENT } else { self.large_segment }
    }

    /// Why a block of `available` bytes is not given to a rounded request, though it is large enough.
    #[inline]
    pub fn objection(&self, size: u64, available: u64) -> Option<PassOverRule> {
        if size < self.split_limit {
            (available >= self.split_limit).then_some(PassOverRule::Oversize { limit: self.split_limit })
        } else {
            (available - size >= self.oversize_slack)
                .then_some(PassOverRule::TooMuchSlack { slack: self.oversize_slack })
        }
    }

    /// The least request that a setting rounds to `size`. The grain is the same under every setting, so it does not count.
    pub fn least_request(&self, size: u64) -> u64 {
        let below = self.round(size.saturating_sub(1)).map_or(GRAIN, |rounded| rounded.multiple);
        size.saturating_sub(below - GRAIN)
    }

    /// Whether a block of `available` bytes is split for a rounded request.
    #[inline]
    pub fn split(&self, size: u64, available: u64) -> Splitting {
        let rest = available - size;
        if size <= SMALL_REQUEST || self.expandable {
            Splitting { is_split: rest >= GRAIN, rule: SplitRule::RestAtLeast(GRAIN) }
        } else if size >= self.split_limit {
            Splitting { is_split: false, rule: SplitRule::SplitLimit(self.split_limit) }
        } else {
            Splitting { is_split: rest > SMALL_REQUEST, rule: SplitRule::RestAbove(SMALL_REQUEST) }
        }
    }
}

pub struct Rounded {
    pub size: u64,
    pub multiple: u64,
}

pub struct NewSegment {
    pub size: u64,
    pub rule: SegmentSizeRule,
}

pub struct Splitting {
    pub is_split: bool,
    pub rule: SplitRule,
}

fn parse_divisions(value: &str) -> Option<[u64; DIVISION_SLOTS]> {
    let power = |text: &str| text.parse::<u32>().ok().filter(|number| number.is_power_of_two()).map(u64::from);
    let Some(list) = value.strip_prefix('[') else { return Some([power(value)?; DIVISION_SLOTS]) };
    let mut table = [0; DIVISION_SLOTS];
    let mut above = 0;
    for (index, entry) in list.strip_suffix(']')?.split(',').enumerate() {
        let (key, count) = entry.split_once(':')?;
        let count = if count == "0" { 0 } else { power(count)? };
        if key == ">" {
            table[above..].fill(count);
        } else {
            let slot = (power(key)?.ilog2() as usize).min(DIVISION_SLOTS - 1);
            table[if index == 0 { 0 } else { slot }..=slot].fill(count);
            above = slot + 1;
        }
    }
    Some(table)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_division_list_sets_only_its_own_slots() {
        let settings =
            TorchSettings::parse("roundup_power2_divisions:[4:8, 32:2, >:4],expandable_segments:True").unwrap();
        assert_eq!(settings.divisions[..8], [8, 8, 8, 0, 0, 2, 4, 4]);
        assert!(settings.expandable);
    }

    #[test]
    fn a_wrong_setting_names_the_right_one() {
        for (conf, advice) in [
            ("max_split_size:128", "`max_split_size_mb`"),
            ("expandable_segments:true", "`True`"),
            ("expandable_segments=True", "key:value"),
            ("max_split_size_mb:30,large_segment_size_mb:40", "at least 40"),
            ("backend:cudaMallocAsync", "`native`"),
        ] {
            assert!(TorchSettings::parse(conf).unwrap_err().contains(advice), "{conf}");
        }
    }
}
