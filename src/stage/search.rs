//! What a step's search made of each free block.

use super::BinnedBlock;
use crate::alloc::{Event, FitRule, PassOverRule};
use crate::heap::Span;

/// As far as it has come.
#[derive(Clone, Copy, Default)]
pub struct SearchProgress {
    pub first_bin: usize,
    pub last_bin: usize,
    pub size: u64,
    pub found: bool,
    pub chosen: Option<Span>,
    passed: Option<(Span, PassOverRule)>,
    prefers_larger: bool,
    walked: Option<WalkRange>,
    /// It reads bitmaps, and looks at no block but the one that it takes.
    is_blind: bool,
}

/// The offsets at which a walk of a free list started and stopped.
#[derive(Clone, Copy)]
struct WalkRange {
    from: u64,
    /// With its segment's number.
    to: (u32, u64),
    has_gone_round: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SearchVerdict {
    /// It is in a bin that was not searched.
    Unseen,
    /// A walk of the list stopped before it.
    NotReached,
    TooSmall,
    /// It is large enough, and the choice is still to come.
    Fits,
    Chosen,
    /// It is as good a size as the one chosen.
    Tied,
    Larger,
    /// It fits, and the rule is to take the largest.
    Smaller,
    /// Its size would do, but a rule or an alignment is against it.
    PassedOver,
}

impl SearchProgress {
    /// The first among some events.
    pub fn among(events: &[Event]) -> Option<Self> {
        let mut search: Option<Self> = None;
        for event in events {
            match (*event, &mut search) {
                (Event::Search { bin, last_bin, size, found, .. }, None) => {
                    search = Some(Self { first_bin: bin, last_bin, size, found, ..Self::default() });
                }
                (Event::Walk { from, size, found, .. }, None) => {
                    let walked = found.map(|block| WalkRange {
                        from,
                        to: (block.segment, block.offset),
                        has_gone_round: block.end() <= from,
                    });
                    search = Some(Self { size, found: found.is_some(), walked, ..Self::default() });
                }
                (Event::SearchInOrder { size, found, .. }, None) => {
                    let walked = found.map(|block| WalkRange {
                        from: 0,
                        to: (block.segment, block.offset),
                        has_gone_round: false,
                    });
                    search = Some(Self { size, found: found.is_some(), walked, ..Self::default() });
                }
                (Event::ScanClasses { size, found, .. }, _) => {
                    search = Some(Self { size, found: found.is_some(), is_blind: true, ..Self::default() });
                }
                (Event::Choose { block, rule }, Some(search)) => {
                    search.chosen = Some(block);
                    search.prefers_larger = rule == FitRule::LargestThenLowest;
                }
                (Event::Pass { block, rule }, Some(search)) => search.passed = Some((block, rule)),
                _ => {}
            }
        }
        search
    }

    pub fn has_bin(&self, index: usize) -> bool {
        !self.is_blind && (self.first_bin..=self.last_bin).contains(&index)
    }

    fn has_reached(&self, block: BinnedBlock) -> bool {
        let Some(WalkRange { from, to, has_gone_round }) = self.walked else { return true };
        let is_after_start = block.span().end() > from;
        let is_before_end = (block.segment, block.offset) <= to;
        if has_gone_round { is_after_start || is_before_end } else { is_after_start && is_before_end }
    }

    pub fn rule_against(&self, block: BinnedBlock) -> Option<PassOverRule> {
        self.passed.filter(|&(span, _)| span == block.span()).map(|(_, rule)| rule)
    }

    pub fn fate(&self, block: BinnedBlock) -> SearchVerdict {
        match self.chosen {
            Some(chosen) if chosen == block.span() => SearchVerdict::Chosen,
            _ if self.is_blind && self.rule_against(block).is_some() => SearchVerdict::PassedOver,
            _ if !self.has_bin(block.bin.index()) => SearchVerdict::Unseen,
            _ if !self.has_reached(block) => SearchVerdict::NotReached,
            _ if block.size < self.size => SearchVerdict::TooSmall,
            _ if !self.found || self.rule_against(block).is_some() => SearchVerdict::PassedOver,
            // A walk stops at the first that will do.
            _ if self.walked.is_some_and(|walk| walk.to != (block.segment, block.offset)) => SearchVerdict::PassedOver,
            None => SearchVerdict::Fits,
            Some(chosen) if block.size == chosen.size => SearchVerdict::Tied,
            Some(chosen) if block.size > chosen.size => SearchVerdict::Larger,
            Some(_) if self.prefers_larger => SearchVerdict::Smaller,
            Some(_) => SearchVerdict::PassedOver,
        }
    }
}
