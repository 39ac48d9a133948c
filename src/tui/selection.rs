//! The one picked block that all panels share, and the blocks that are lit.

use std::cmp::Reverse;

use super::command::Way;
use super::session::Session;
use super::view::Order;
use crate::alloc::Event;
use crate::analysis::Blame;
use crate::base::parse_size;
use crate::engine::Lane;
use crate::heap::{BinId, Block, BlockId, Chart, Heap, SegmentId, Span, State, Tenant};
use crate::workload::{StackId, Workload};

/// A buffer is followed through time and across allocators. A block without one is known by its address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Selection {
    pub address: u64,
    pub tenant: Option<Tenant>,
    /// The step that frees the buffer.
    pub end: Option<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Highlight {
    Bin(BinId),
    Blame(Blame),
    Query(Query),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Query {
    pub text: String,
    sizes: Option<(u64, u64)>,
    segment: Option<u32>,
    /// By stack, whether any of its frames has the text.
    stacks: Vec<bool>,
}

impl Query {
    pub fn new(text: &str, workload: &Workload) -> Self {
        let text = text.trim().to_lowercase();
        let size = parse_size(text.trim_start_matches(['<', '>', '='])).ok();
        let sizes = size.map(|size| match text.chars().next() {
            Some('>') => (size, u64::MAX),
            Some('<') => (0, size),
            // The screen shows three or four digits, and what it shows should be found.
            _ => (size - size / 200, size.saturating_add(size / 200)),
        });
        let stacks = &workload.stacks;
        // With a line number the text must be the end, or `train.py:2` would find line 25.
        let is_numbered = text.rsplit_once(':').is_some_and(|(_, number)| number.parse::<u32>().is_ok());
        let has_text = |line: String| if is_numbered { line.ends_with(&text) } else { line.contains(&text) };
        let lines: Vec<bool> =
            stacks.lines().map(|line| size.is_none() && has_text(line.to_string().to_lowercase())).collect();
        let matches = |stack| {
            stacks
                .frames(StackId::new(stack))
                .any(|frame| lines[frame.line.index()] || frame.function.eq_ignore_ascii_case(&text))
        };
        let segment = text.strip_prefix('#').and_then(|number| number.parse().ok());
        Self { sizes, segment, stacks: (0..stacks.count()).map(matches).collect(), text }
    }

    fn finds(&self, block: &Block, heap: &Heap, workload: &Workload) -> bool {
        let is_sized = |size: u64| self.sizes.is_some_and(|(least, most)| (least..=most).contains(&size));
        let is_named = |tenant: Tenant| match workload.buffers.get(tenant.buffer.index()) {
            Some(name) => name.to_lowercase().contains(&self.text),
            None => {
                self.text.starts_with(['t', 'o'])
                    && self.text.ends_with(char::is_numeric)
                    && workload.buffer_name(tenant.buffer, tenant.born) == self.text
            }
        };
        let holds = |tenant: Tenant| {
            is_sized(tenant.requested) || self.stacks.get(tenant.stack.index()) == Some(&true) || is_named(tenant)
        };
        self.segment == Some(heap[block.segment].number) || is_sized(block.size) || block.tenant.is_some_and(holds)
    }
}

impl Highlight {
    pub fn covers(&self, block: &Block, heap: &Heap, workload: &Workload) -> bool {
        match self {
            Self::Bin(bin) => block.bin == Some(*bin),
            Self::Blame(blame) => block.state.is_busy() && Blame::of(block, &workload.stacks) == *blame,
            Self::Query(query) => block.state != State::Unmapped && query.finds(block, heap, workload),
        }
    }
}

pub fn address_of(heap: &Heap, span: Span) -> Option<u64> {
    let mut numbered = heap.segments().map(|segment| &heap[segment]).filter(|segment| segment.number == span.segment);
    numbered.find(|segment| span.offset <= segment.size).map(|segment| segment.address + span.offset)
}

pub fn ordered_segments(heap: &Heap, order: Order) -> Vec<SegmentId> {
    let mut segments: Vec<SegmentId> = heap.segments().collect();
    match order {
        Order::Address => {}
        Order::Free => segments.sort_by_key(|&segment| Reverse(heap[segment].free)),
        Order::Size => segments.sort_by_key(|&segment| Reverse(heap[segment].size - heap[segment].unmapped)),
    }
    segments
}

/// The block that the last step acted on.
pub fn stepped_block(lane: &Lane, workload: &Workload) -> Option<BlockId> {
    let (machine, heap) = (&lane.machine, lane.machine.heap());
    let acted_on = machine.host.events.iter().rev().find_map(|event| match *event {
        Event::Free { block } | Event::Merge { block, .. } | Event::Strand { block } | Event::Hold { block, .. } => {
            Some(block)
        }
        Event::LetGo { block } | Event::Map { block } => Some(block),
        Event::Reserve { segment, size, .. } if !machine.policy().plans() => Some(Span { segment, offset: 0, size }),
        _ => None,
    });
    let touched = machine.effect.as_ref().and_then(|effect| effect.touches.last()).map(|(span, _)| *span);
    let other = || {
        lane.chart()
            .block_at(address_of(heap, touched.or(acted_on)?)?)
            .filter(|_| machine.failure.is_none() && machine.position > 0)
    };
    machine.placed(workload).or_else(other)
}

impl Selection {
    pub fn block(&self, chart: Chart) -> Option<BlockId> {
        match self.tenant {
            Some(tenant) => Some(chart.heap.buffer(tenant.buffer)).filter(|buffer| buffer.born == tenant.born)?.block,
            None => chart.block_at(self.address),
        }
    }
}

impl Session {
    /// The picked block, or else the last step's, or else the largest free one.
    pub fn current_block(&self) -> Option<BlockId> {
        let (chart, heap) = (self.chart(), self.machine().heap());
        let largest = || {
            let entry = heap.bins().filter_map(|bin| heap.bin(bin).largest()).max()?;
            // Of equals, a verdict speaks of the lowest.
            let is_equal = |(_, block): &(BlockId, &Block)| block.state == State::Free && block.size == entry.size;
            self.machine().failure.and_then(|_| chart.blocks().find(is_equal)).map(|(id, _)| id).or(Some(entry.block))
        };
        match self.selection {
            Some(selection) => selection.block(chart).or_else(|| chart.block_at(selection.address)),
            None => stepped_block(self.lane(), self.workload()).or_else(largest).or_else(|| heap.blocks().next()),
        }
    }

    /// The picked buffer, or else the one that the last step allocated.
    pub fn current_buffer(&self) -> Option<Selection> {
        self.selection
            .or_else(|| self.current_block().map(|block| self.selection_of(block)))
            .filter(|selection| selection.tenant.is_some())
    }

    fn selection_of(&self, block: BlockId) -> Selection {
        let block = &self.machine().heap()[block];
        let end = block.tenant.and_then(|tenant| self.workload().end_of(tenant.buffer, tenant.born));
        Selection { address: block.address, tenant: block.tenant, end }
    }

    pub fn pick(&mut self, block: Option<BlockId>) {
        if let Some(block) = block {
            (self.selection, self.view.reveal) = (Some(self.selection_of(block)), true);
        }
    }

    /// The next block in the Map's order that passes a test. The first press picks the current one, if that does.
    pub fn next_block(&self, way: Way, test: impl Fn(&Block) -> bool) -> Option<BlockId> {
        let heap = self.machine().heap();
        let segments = ordered_segments(heap, self.view.order);
        let next = |&block: &BlockId| {
            let neighbour = if way == Way::Forward { heap[block].next } else { heap[block].prev };
            neighbour.or_else(|| {
                let own = segments.iter().position(|&segment| segment == heap[block].segment);
                let segment = &heap[segments[way.turn(own, segments.len())]];
                Some(if way == Way::Forward { segment.first } else { segment.last })
            })
        };
        let current = self.current_block().or_else(|| heap.blocks().next());
        let mut blocks =
            std::iter::successors(current, next).skip(usize::from(self.selection.is_some())).take(heap.block_count());
        // An empty block has no address of its own to be known by.
        let can_be_picked =
            |block: &Block| block.state != State::Unmapped && (block.size > 0 || block.tenant.is_some());
        blocks.find(|&block| can_be_picked(&heap[block]) && test(&heap[block]))
    }

    /// What most wants looking at in a segment: its largest live block.
    pub fn pick_segment(&mut self, segment: Option<SegmentId>) {
        let heap = self.machine().heap();
        let blocks = segment
            .into_iter()
            .flat_map(|segment| self.chart().chain(segment))
            .copied()
            .filter(|&block| heap[block].state != State::Unmapped);
        self.pick(blocks.min_by_key(|&block| Reverse((heap[block].state.is_busy(), heap[block].size))));
    }

    pub fn pick_next_segment(&mut self, way: Way) {
        let heap = self.machine().heap();
        let segments = ordered_segments(heap, self.view.order);
        if segments.len() == 1 || self.selection.is_none() {
            return self.pick(self.next_block(way, |_| true));
        }
        let current =
            self.current_block().and_then(|block| segments.iter().position(|&segment| segment == heap[block].segment));
        self.pick_segment(segments.get(way.turn(current, segments.len())).copied());
    }

    pub fn light_next_bin(&mut self, way: Way) {
        let heap = self.machine().heap();
        let bins: Vec<BinId> = heap.bins().filter(|&bin| heap.bin(bin).count() > 0).collect();
        let current = bins.iter().position(|&bin| self.lit == Some(Highlight::Bin(bin)));
        if let Some(&bin) = bins.get(way.turn(current, bins.len())) {
            self.light(Highlight::Bin(bin));
        }
    }

    /// Lights blocks, picks the largest of them, and says how many there are and their bytes.
    pub fn light(&mut self, lit: Highlight) -> (usize, u64) {
        let heap = self.machine().heap();
        let covered: Vec<BlockId> = self
            .chart()
            .blocks()
            .filter(|(_, block)| lit.covers(block, heap, self.workload()))
            .map(|(id, _)| id)
            .collect();
        let bytes = covered.iter().map(|&block| heap[block].size).sum();
        self.pick(covered.iter().copied().min_by_key(|&block| Reverse(heap[block].size)));
        self.lit = Some(lit).filter(|_| !covered.is_empty());
        (covered.len(), bytes)
    }
}
