//! What is pointed at under the bars: the cut of a split, the seams of a merge, an arena's marks, a launch's bytes.

use super::graphs;
use super::palette::Palette;
use crate::alloc::{Event, Marker, Merging, ProgramHalt};
use crate::engine::Simulator;
use crate::heap::{Backing, Heap, Span};
use crate::launch::LaunchEffect;
use crate::tui::draw::Paint;
use crate::tui::panels::arguments::arguments;
use crate::tui::state::address_of;
use crate::workload::Access;

/// Each takes a search of the segments, and a reset can merge thousands of blocks.
const MAX: usize = 16;

pub struct Annotation {
    pub address: u64,
    /// 0 for a point.
    pub size: u64,
    pub symbol: char,
    pub label: String,
    pub paint: Paint,
    /// What the bytes themselves are drawn with, if it changes them.
    pub overprint: Option<char>,
}

struct Annotations<'a> {
    heap: &'a Heap,
    list: Vec<Annotation>,
}

/// The least important first.
pub fn annotations(sim: &Simulator, palette: &Palette) -> Vec<Annotation> {
    let heap = sim.heap();
    let mut all = Annotations { heap, list: Vec::new() };
    if let Some(plan) = heap.segments().next().map(|segment| &heap[segment])
        && let Backing::Plan { size: committed, .. } = plan.backing
        && plan.size > committed
    {
        all.range(
            Span { segment: plan.number, offset: committed, size: plan.size - committed },
            '╌',
            "not committed",
            Paint::Dim,
        );
    }
    for mark in graphs::marks(sim, palette.workload).into_iter().take(MAX).rev() {
        all.range(mark.span, '╌', &mark.labels[0], mark.paint);
    }
    if let Some(block) = palette.stepped {
        all.range(heap.span(block), '━', "", Paint::Step);
    }
    if let Some(block) = palette.picked {
        all.range(heap.span(block), '═', "", Paint::Picked);
    }
    match sim.markers().marker {
        Some(Marker::Cursor { segment, offset }) => all.point(segment, offset, "cursor", Paint::Accent),
        Some(Marker::HighWater { segment, offset }) if sim.properties().plans => {
            all.point(segment, offset, "high water", Paint::Accent)
        }
        Some(Marker::HighWater { .. }) | None => {}
    }
    if let Some(offset) = sim.markers().rover {
        all.point(0, offset, "rover", Paint::Accent);
    }
    if let (Merging::Buddy, Some(block)) = (sim.properties().merging, palette.picked.or(palette.stepped))
        && !heap[block].is_whole_segment()
    {
        all.range(heap.span(block).buddy(), '╌', "its buddy", Paint::Accent);
    }
    for event in sim.ctx.events.iter().rev().take(MAX) {
        all.event(*event);
    }
    if let Some(halt @ &ProgramHalt::Wrong { block, .. }) = sim.halt() {
        let label = halt.reason().replace('_', " ");
        all.add(halt.collision().unwrap_or(block), '▲', &label, Paint::Bad, Some('▞'));
    }
    if let Some(effect) = &sim.effect {
        all.effect(effect);
    }
    all.list
}

impl Annotations<'_> {
    fn add(&mut self, span: Span, symbol: char, label: &str, paint: Paint, overprint: Option<char>) {
        // Its segment may have gone back to the device in the same step.
        if let Some(address) = address_of(self.heap, span) {
            self.list.push(Annotation { address, size: span.size, symbol, label: label.into(), paint, overprint });
        }
    }

    fn range(&mut self, span: Span, symbol: char, label: &str, paint: Paint) {
        self.add(span, symbol, label, paint, None);
    }

    fn point(&mut self, segment: u32, offset: u64, label: &str, paint: Paint) {
        self.range(Span { segment, offset, size: 0 }, '▲', label, paint);
    }

    fn event(&mut self, event: Event) {
        match event {
            Event::Split { block, taken, .. } => self.point(block.segment, block.offset + taken, "split", Paint::Step),
            Event::Merge { block, left } => self.point(block.segment, block.offset + left, "merge", Paint::Good),
            Event::Pad { block, .. } => self.point(block.segment, block.offset, "padding", Paint::Stranded),
            Event::Abandon { block } => self.range(block, '━', "abandoned", Paint::Stranded),
            Event::Pass { block, .. } => self.range(block, '╌', "passed over", Paint::Warning),
            _ => {}
        }
    }

    fn effect(&mut self, effect: &LaunchEffect) {
        for argument in arguments(effect, self.heap) {
            let label = format!("{} {}", argument.letter, argument.verb());
            self.add(argument.span, '━', &label, argument.paint, (argument.span.size > 0).then_some('█'));
        }
        for &(span, access) in effect.touches.iter().take(MAX).filter(|(span, _)| span.size > 0 && !effect.has_tasks())
        {
            match access {
                Access::Read => self.add(span, '─', "read", Paint::Good, Some('█')),
                Access::Write => self.add(span, '━', "write", Paint::Step, Some('█')),
            }
        }
        for hazard in effect.hazards.iter().take(MAX).filter(|hazard| hazard.bytes.size > 0) {
            self.add(hazard.bytes, '▲', hazard.kind.name(), Paint::Bad, Some('▞'));
        }
    }
}
