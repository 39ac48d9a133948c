//! What a step's search made of each free block.

use super::Filed;
use crate::alloc::Event;
use crate::heap::Span;

/// As far as it has come.
#[derive(Clone, Copy)]
pub struct Search {
    pub first_bin: usize,
    pub last_bin: usize,
    pub size: u64,
    pub found: bool,
    pub chosen: Option<Span>,
    passed: Option<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It is in a bin that was not searched.
    Unseen,
    TooSmall,
    /// It is large enough, and the choice is still to come.
    Fits,
    Chosen,
    /// It is as good a size as the one chosen.
    Tied,
    Larger,
    /// Its size would do, but a rule or an alignment is against it.
    PassedOver,
}

impl Search {
    /// The first among some events.
    pub fn among(events: &[Event]) -> Option<Self> {
        let mut search: Option<Self> = None;
        for event in events {
            match (*event, &mut search) {
                (Event::Search { bin, last_bin, size, found, .. }, None) => {
                    search = Some(Self { first_bin: bin, last_bin, size, found, chosen: None, passed: None });
                }
                (Event::Choose { block, .. }, Some(search)) => search.chosen = Some(block),
                (Event::Pass { block, .. }, Some(search)) => search.passed = Some(block),
                _ => {}
            }
        }
        search
    }

    pub fn has_bin(&self, index: usize) -> bool {
        (self.first_bin..=self.last_bin).contains(&index)
    }

    pub fn fate(&self, block: Filed) -> Fate {
        match self.chosen {
            Some(chosen) if chosen == block.span() => Fate::Chosen,
            _ if !self.has_bin(block.bin.index()) => Fate::Unseen,
            _ if block.size < self.size => Fate::TooSmall,
            _ if !self.found || self.passed == Some(block.span()) => Fate::PassedOver,
            None => Fate::Fits,
            Some(chosen) if block.size == chosen.size => Fate::Tied,
            Some(chosen) if block.size > chosen.size => Fate::Larger,
            Some(_) => Fate::PassedOver,
        }
    }
}
