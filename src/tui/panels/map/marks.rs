//! What is pointed at under the bars: the cut of a split, the seams of a merge, an arena's marks, a launch's bytes.

use super::palette::Palette;
use crate::alloc::{Event, Marker};
use crate::engine::Machine;
use crate::heap::{Backing, Span};
use crate::launch::Access;
use crate::tui::selection::address_of;
use crate::tui::theme::Paint;

/// Each takes a search of the segments, and a reset can merge thousands of blocks.
const MOST: usize = 16;

pub struct Annotation {
    pub address: u64,
    /// 0 for a point.
    pub size: u64,
    pub symbol: char,
    pub label: &'static str,
    pub paint: Paint,
    /// What the bytes themselves are drawn with, if it changes them.
    pub overprint: Option<char>,
}

/// The least important first.
pub fn marks(machine: &Machine, palette: &Palette) -> Vec<Annotation> {
    let heap = machine.heap();
    let range = |span: Span, symbol, label, paint| {
        Some(Annotation { address: address_of(heap, span)?, size: span.size, symbol, label, paint, overprint: None })
    };
    let point = |segment, offset, label, paint| range(Span { segment, offset, size: 0 }, '▲', label, paint);
    let mut marks = vec![
        palette.stepped.and_then(|block| range(heap.span(block), '━', "", Paint::Step)),
        palette.picked.and_then(|block| range(heap.span(block), '═', "", Paint::Picked)),
    ];
    for segment in heap.segments().take(1).map(|segment| &heap[segment]) {
        if let Backing::Plan { size, .. } = segment.backing {
            let planned = Span { segment: segment.number, offset: size, size: segment.size - size };
            marks.insert(0, range(planned, '╌', "not committed", Paint::Dim).filter(|mark| mark.size > 0));
        }
    }
    marks.push(match machine.policy().marker(heap) {
        Some(Marker::Cursor { segment, offset }) => point(segment, offset, "cursor", Paint::Accent),
        Some(Marker::HighWater { segment, offset }) if machine.policy().plans() => {
            point(segment, offset, "high water", Paint::Accent)
        }
        _ => None,
    });
    marks.extend(machine.host.events.iter().rev().take(MOST).map(|event| match *event {
        Event::Split { block, taken, .. } => point(block.segment, block.offset + taken, "split", Paint::Step),
        Event::Merge { block, left } => point(block.segment, block.offset + left, "merge", Paint::Good),
        Event::Pad { block, .. } => point(block.segment, block.offset, "padding", Paint::Stranded),
        Event::Abandon { block } => range(block, '━', "abandoned", Paint::Stranded),
        Event::Pass { block, .. } => range(block, '╌', "passed over", Paint::Warning),
        _ => None,
    }));
    if let Some(effect) = &machine.effect {
        let painted = |mark: Option<Annotation>, overprint| {
            mark.filter(|mark| mark.size > 0).map(|mark| Annotation { overprint: Some(overprint), ..mark })
        };
        marks.extend(effect.touches.iter().take(MOST).map(|&(span, access)| match access {
            Access::Read => painted(range(span, '─', "read", Paint::Good), '█'),
            Access::Write => painted(range(span, '━', "write", Paint::Step), '█'),
        }));
        marks.extend(
            effect
                .hazards
                .iter()
                .take(MOST)
                .map(|hazard| painted(range(hazard.bytes, '▲', hazard.kind.name(), Paint::Bad), '▞')),
        );
    }
    marks.into_iter().flatten().collect()
}
