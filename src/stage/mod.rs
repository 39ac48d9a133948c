//! One step, taken apart into its stages: round, search, choose, grow, split and file, or free, look, merge and bin.
//!
//! The stages come from the events that a policy reports, and the heap at each from playing those on the heap before.
//! So an allocator needs no code of its own here.

mod extents;
mod heap_view;
mod mappings;
mod page_view;
mod search;
mod totals;

use std::borrow::Cow;
use std::ops::Range;

pub use extents::{RunExtents, SegmentExtent};
pub use heap_view::{BinnedBlock, BlockView, HeapView, SegmentView};
pub use mappings::PageMapping;
pub use page_view::{PageUse, PageView};
pub use search::{SearchProgress, SearchVerdict};
pub use totals::HeapViewTotals;

use crate::alloc::{Event, Merging};
use crate::engine::{Lane, Simulator};
use crate::heap::Span;

/// A step with more is a reset or a flush of a large heap, and is shown only whole.
const MAX_EVENTS: usize = 200;
/// More halvings than this are one stage.
const MAX_HALVINGS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StageKind {
    Round,
    Search,
    /// Of the bitmap of one level, and of that of all levels.
    ScanClasses,
    ScanLevels,
    /// A program is asked, and answers.
    Ask,
    Choose,
    Pass,
    Refuse,
    Release,
    Grow,
    Split,
    Halve,
    /// The buffer gets its place with no split.
    Place,
    Pad,
    Abandon,
    /// Of the pages that a table needs.
    Count,
    Share,
    Copy,
    Free,
    /// At a neighbour of the block that was freed. At a segment's end there is none.
    Look {
        side: MergeSide,
        freed: Span,
        neighbour: Option<BlockView>,
    },
    LookAtBuddy {
        buddy: Span,
        is_free: bool,
    },
    Merge,
    InsertFree,
    /// It changes no block.
    Note,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MergeSide {
    Left,
    Right,
}

#[derive(Clone, Debug)]
pub struct Stage {
    pub kind: StageKind,
    /// Looking and filing have no events.
    pub events: Range<usize>,
}

/// Why a free block is no longer in its bin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Departure {
    /// A buffer has some or all of it.
    Taken,
    /// Some or all of it has gone back to the device.
    Released,
    Merged,
}

/// The last step of one lane.
pub struct StepStages {
    pub stages: Vec<Stage>,
    /// The blocks that the step has put in a bin.
    pub binned: Vec<BinnedBlock>,
    before: HeapView,
    after: HeapView,
    events: Vec<Event>,
}

/// How far into a step the screen is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StagePosition {
    Start,
    Stage(usize),
    Whole,
}

/// What is to be seen at one moment of a step.
pub struct StageView<'a> {
    pub before: &'a HeapView,
    pub now: Cow<'a, HeapView>,
    /// So far.
    pub events: &'a [Event],
    pub stage: Option<StageKind>,
    /// Whether `now` is the heap after the step.
    pub is_over: bool,
    /// The blocks that the step has put in a bin so far.
    pub binned: &'a [BinnedBlock],
    step_stages: &'a StepStages,
}

impl StageKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Round => "round",
            Self::Search => "search",
            Self::ScanClasses => "classes",
            Self::ScanLevels => "levels",
            Self::Ask => "ask",
            Self::Choose => "choose",
            Self::Pass => "pass over",
            Self::Refuse => "refused",
            Self::Release => "release",
            Self::Grow => "grow",
            Self::Split => "split",
            Self::Halve => "halve",
            Self::LookAtBuddy { .. } => "buddy",
            Self::Place => "place",
            Self::Pad => "pad",
            Self::Abandon => "abandon",
            Self::Count => "count",
            Self::Share => "share",
            Self::Copy => "copy",
            Self::Free => "free",
            Self::Look { side: MergeSide::Left, .. } => "look left",
            Self::Look { side: MergeSide::Right, .. } => "look right",
            Self::Merge => "merge",
            Self::InsertFree => "bin",
            Self::Note => "check",
        }
    }

    fn of(event: &Event) -> Self {
        match event {
            Event::Round { .. } | Event::RoundToPower { .. } | Event::RoundToClass { .. } => Self::Round,
            Event::ScanClasses { .. } => Self::ScanClasses,
            Event::ScanLevels { .. } => Self::ScanLevels,
            Event::Search { .. } | Event::Walk { .. } | Event::Borrow { .. } | Event::SearchInOrder { .. } => {
                Self::Search
            }
            Event::Answer { .. } => Self::Ask,
            Event::Planned { .. } | Event::Give { .. } => Self::Place,
            Event::Choose { .. } | Event::Reuse { .. } => Self::Choose,
            Event::Unfinished { .. } => Self::Release,
            Event::Pass { .. } => Self::Pass,
            Event::Refuse { .. } | Event::OverLimit { .. } | Event::GiveUp { .. } | Event::SkipFlush { .. } => {
                Self::Refuse
            }
            Event::Reclaim { .. } | Event::Release { .. } | Event::Unmap { .. } | Event::NothingToRelease => {
                Self::Release
            }
            Event::Reserve { .. } | Event::ReserveRange { .. } | Event::Map { .. } => Self::Grow,
            Event::Split { .. } if event.is_halving() => Self::Halve,
            Event::Split { .. } => Self::Split,
            &Event::Buddy { buddy, free, .. } => Self::LookAtBuddy { buddy, is_free: free },
            Event::Whole { .. } | Event::Bump { .. } | Event::Append { .. } | Event::Stray { .. } => Self::Place,
            Event::Pad { .. } => Self::Pad,
            Event::Abandon { .. } => Self::Abandon,
            Event::Copy { .. } | Event::CopyBuffer { .. } | Event::CopyPage { .. } => Self::Copy,
            Event::CountPages { .. } => Self::Count,
            Event::SharePages { .. } => Self::Share,
            Event::TakePage { .. } | Event::FillPage { .. } => Self::Place,
            Event::DropPage { .. } => Self::Free,
            Event::Free { .. }
            | Event::QueueFree { .. }
            | Event::TakeBack { .. }
            | Event::Strand { .. }
            | Event::Hold { .. }
            | Event::Complete { .. }
            | Event::Reset { .. } => Self::Free,
            Event::Merge { .. } => Self::Merge,
            Event::Commit { .. }
            | Event::Unmerged { .. }
            | Event::NoBytes
            | Event::NoEffect
            | Event::Share { .. }
            | Event::Synchronize { .. }
            | Event::Record { .. }
            | Event::Wait { .. }
            | Event::Capture { .. }
            | Event::EndCapture { .. }
            | Event::CreatePool { .. }
            | Event::Repair { .. }
            | Event::LetGo { .. } => Self::Note,
        }
    }
}

impl StepStages {
    /// `None` for a heap that is too large to have been kept.
    pub fn of(lane: &Lane) -> Option<Self> {
        if lane.sim.position == 0 && lane.has_small_heap() {
            let heap_view = HeapView::of(lane.sim.heap());
            return Some(Self {
                stages: Vec::new(),
                binned: Vec::new(),
                before: heap_view.clone(),
                after: heap_view,
                events: Vec::new(),
            });
        }
        Some(Self::between(lane.before.as_ref()?, &lane.sim))
    }

    fn between(before: &Simulator, after: &Simulator) -> Self {
        let mut step_stages = Self {
            stages: Vec::new(),
            binned: Vec::new(),
            before: HeapView::of(before.heap()),
            after: HeapView::of(after.heap()),
            events: after.ctx.events.clone(),
        };
        let known = step_stages.searched().binned();
        step_stages.binned = step_stages.after.binned();
        step_stages.binned.retain(|binned| !binned.is_among(&known));
        if step_stages.events.len() <= MAX_EVENTS {
            step_stages.find_stages(after.properties().merging);
            // Putting a page in the queue is part of letting it go.
            step_stages.stages.retain(|stage| stage.kind != StageKind::InsertFree || after.page_tables().is_none());
        }
        step_stages
    }

    fn find_stages(&mut self, merging: Merging) {
        let halvings = self.events.iter().filter(|event| event.is_halving()).count();
        let frees = self.events.iter().filter(|event| matches!(event, Event::Free { .. })).count();
        for (index, event) in self.events.iter().enumerate() {
            let kind = match StageKind::of(event) {
                // A run of frees is one stage, with its merges.
                StageKind::Merge | StageKind::LookAtBuddy { .. } if frees > 1 => StageKind::Free,
                kind => kind,
            };
            let stands_alone = kind == StageKind::Halve && halvings <= MAX_HALVINGS;
            match self.stages.last_mut() {
                Some(last) if last.kind == kind && !stands_alone => last.events.end = index + 1,
                _ => self.stages.push(Stage { kind, events: index..index + 1 }),
            }
            if let (Event::Free { block }, 1, Merging::Neighbours) = (*event, frees, merging) {
                // A Resize has cut its new block by then.
                let heap_view = self.played(index).into_owned();
                let segment = heap_view.numbered(block.segment);
                for (side, offset) in [
                    (MergeSide::Left, block.offset.checked_sub(1)),
                    (MergeSide::Right, Some(block.offset + block.size)),
                ] {
                    let neighbour = segment.zip(offset).and_then(|(segment, offset)| segment.block_at(offset)).copied();
                    let kind = StageKind::Look { side, freed: block, neighbour };
                    self.stages.push(Stage { kind, events: index + 1..index + 1 });
                }
            }
        }
        // How a program keeps its free blocks is unknown.
        if !self.binned.is_empty() && merging != Merging::Unknown {
            self.stages.push(Stage { kind: StageKind::InsertFree, events: self.events.len()..self.events.len() });
        }
    }

    fn played(&self, count: usize) -> Cow<'_, HeapView> {
        let mut heap_view = Cow::Borrowed(&self.before);
        for &event in &self.events[..count] {
            heap_view.to_mut().play(event, &self.after);
        }
        heap_view
    }

    /// The heap as the step's first search met it, or as it was before a step that has none.
    fn searched(&self) -> Cow<'_, HeapView> {
        let search = self.events.iter().take(MAX_EVENTS).position(Event::is_search);
        self.played(search.map_or(0, |search| search + 1))
    }

    pub fn stage_view(&self, moment: StagePosition) -> StageView<'_> {
        let (stage, count, is_over) = match moment {
            StagePosition::Start => (None, 0, false),
            StagePosition::Stage(index) if let Some(stage) = self.stages.get(index) => {
                (Some(stage.kind), stage.events.end, index + 1 == self.stages.len())
            }
            StagePosition::Stage(_) | StagePosition::Whole => (None, self.events.len(), true),
        };
        StageView {
            before: &self.before,
            now: if is_over { Cow::Borrowed(&self.after) } else { self.played(count) },
            events: &self.events[..count],
            stage,
            is_over,
            binned: if is_over { &self.binned } else { &[] },
            step_stages: self,
        }
    }
}

impl StageView<'_> {
    /// The bins as the step found them. Once it has searched, that is as the search did.
    pub fn found(&self) -> Vec<BinnedBlock> {
        let has_searched = self.events.iter().any(Event::is_search);
        if has_searched { self.step_stages.searched().binned() } else { self.before.binned() }
    }

    /// For a block that the step found in a bin, and that has left it.
    pub fn departure(&self, binned: BinnedBlock) -> Departure {
        let own = binned.span();
        let overlaps = |span: Span| span.segment == own.segment && span.offset < own.end() && own.offset < span.end();
        let is_taken = self.now.numbered(own.segment).is_some_and(|segment| {
            segment.blocks.iter().any(|block| block.state.is_busy() && overlaps(segment.span(block)))
        });
        let releases_it = |event: &Event| match *event {
            Event::Release { segment, .. } => segment == own.segment,
            Event::Unmap { block } => overlaps(block),
            _ => false,
        };
        if is_taken {
            Departure::Taken
        } else if self.events.iter().any(releases_it) {
            Departure::Released
        } else {
            Departure::Merged
        }
    }

    /// A segment as it was before it was cut. For a new one, that is as it came from the device.
    pub fn uncut(&self, key: Option<u32>) -> Option<SegmentView> {
        if let Some(segment) = self.before.keyed(key) {
            return Some(segment.clone());
        }
        let is_growth = |event: &Event| StageKind::of(event) == StageKind::Grow;
        let grown = self.events.iter().take(MAX_EVENTS).rposition(is_growth)?;
        self.step_stages.played(grown + 1).keyed(key).cloned()
    }
}

#[cfg(test)]
mod tests;
