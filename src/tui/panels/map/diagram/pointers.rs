//! What is pointed at above and below a bar, the most important first.

use crate::alloc::{Event, FitRule, Marker, PassOverRule};
use crate::base::{Bytes, Precise};
use crate::engine::Simulator;
use crate::heap::{Span, State};
use crate::launch::{Hazard, LaunchEffect};
use crate::stage::{MergeSide, SearchProgress, SearchVerdict, SegmentView, StageKind, StageView};
use crate::tui::draw::Paint;
use crate::tui::panels::fill::tight_size;
use crate::tui::panels::map::graphs::GraphMark;
use crate::tui::panels::marks::MarkShape;
use crate::workload::Stream;

/// A reset can merge hundreds of blocks.
const MAX: usize = 16;
const MAX_FREES: usize = 1000;
const GATHERS: MarkShape = MarkShape::Bracket('╰', '╯');
const OPENS: MarkShape = MarkShape::Bracket('╭', '╮');

pub struct DiagramPointer {
    pub span: Span,
    pub shape: MarkShape,
    /// The longest first.
    pub labels: Vec<String>,
    pub paint: Paint,
}

impl DiagramPointer {
    pub fn new(span: Span, shape: MarkShape, label: impl Into<String>, paint: Paint) -> Self {
        Self { span, shape, labels: vec![label.into()], paint }
    }

    fn or(mut self, shorter: &str) -> Self {
        self.labels.push(shorter.into());
        self
    }
}

fn point(segment: u32, offset: u64) -> Span {
    Span { segment, offset, size: 0 }
}

/// For the row between a segment as it was and as it is: what turned the one into the other.
pub fn moves(events: &[Event], segment_view: &SegmentView) -> Vec<DiagramPointer> {
    let mut pointers = Vec::new();
    let whole = |size: u64| Span { segment: segment_view.number, offset: 0, size };
    let is_copied = events.iter().any(|event| matches!(event, Event::Copy { .. }));
    let is_mapped = events.iter().any(|event| matches!(event, Event::Map { .. }));
    let is_preferred = events.iter().any(|event| matches!(event, Event::Choose { rule: FitRule::Preferred, .. }));
    for &event in events.iter().rev().take(MAX) {
        let (span, shape, label, paint) = match event {
            Event::Split { block, taken, .. } => {
                let cut = point(block.segment, block.offset + taken);
                pointers.push(DiagramPointer::new(
                    cut,
                    MarkShape::Point('▼'),
                    if event.is_halving() { "halve" } else { "split" },
                    Paint::Step,
                ));
                pointers.push(DiagramPointer { span: block, shape: OPENS, labels: Vec::new(), paint: Paint::Step });
                continue;
            }
            // Pages are mapped to the size that is needed, so that they fit is no news.
            Event::Whole { .. } if is_mapped || events.iter().any(Event::is_halving) => continue,
            Event::Whole { block, .. } if is_preferred => {
                pointers.push(DiagramPointer::new(block, OPENS, "the preferred address", Paint::Step).or("preferred"));
                continue;
            }
            Event::Merge { block, left } if left < block.size => (block, GATHERS, "merge".into(), Paint::Good),
            Event::Whole { block, needed, .. } if needed == block.size => {
                (block, OPENS, "exact fit".into(), Paint::Step)
            }
            Event::Whole { block, .. } => (block, OPENS, "taken whole".into(), Paint::Step),
            Event::Give { block, .. } => (block, OPENS, "given".into(), Paint::Step),
            Event::Free { block } | Event::TakeBack { block, .. } => (block, GATHERS, "freed".into(), Paint::Good),
            Event::Strand { block } => (block, GATHERS, "freed, stranded".into(), Paint::Stranded),
            Event::Hold { block, .. } => (block, GATHERS, "freed, but must wait".into(), Paint::Pending),
            Event::Abandon { block } => (block, GATHERS, "abandoned".into(), Paint::Stranded),
            Event::Bump { block, .. } => (block, OPENS, "bump".into(), Paint::Step),
            Event::Append { block, .. } => (block, OPENS, "appended".into(), Paint::Step),
            Event::Pad { block, align } => (block, OPENS, format!("pad to {align}"), Paint::Stranded),
            Event::Map { block } => (block, OPENS, format!("map {}", Bytes(block.size)), Paint::Warning),
            Event::Unmap { block } => (block, GATHERS, format!("unmap {}", Bytes(block.size)), Paint::Warning),
            Event::Copy { size } => {
                (whole(size), MarkShape::Line('▼'), format!("copy {}", Precise(size)), Paint::Warning)
            }
            Event::CopyBuffer { to, .. } => {
                (to, MarkShape::Line('▼'), format!("copy {}", Precise(to.size)), Paint::Warning)
            }
            Event::Commit { needed, held, .. }
                if needed > held && !is_copied && segment_view.committed() == Some(needed) =>
            {
                (whole(needed), OPENS, "gets memory".into(), Paint::Warning)
            }
            Event::Reset { .. } => (whole(segment_view.extent()), GATHERS, "reset".into(), Paint::Good),
            _ => continue,
        };
        pointers.push(DiagramPointer::new(span, shape, label, paint));
    }
    pointers.retain(|pointer| pointer.span.segment == segment_view.number);
    pointers
}

/// One mark serves for all the victims that lie end to end.
pub fn hazards(effect: &LaunchEffect) -> Vec<DiagramPointer> {
    let mut hazards: Vec<_> = effect.hazards.iter().copied().filter(|hazard| hazard.bytes.size > 0).collect();
    hazards.dedup_by(|next, first| {
        let goes_on = next.kind == first.kind
            && next.bytes
                == Span { offset: first.bytes.offset + first.bytes.size, size: next.bytes.size, ..first.bytes };
        first.bytes.size += if goes_on { next.bytes.size } else { 0 };
        goes_on
    });
    let pointer = |hazard: &Hazard| {
        DiagramPointer::new(hazard.bytes, MarkShape::Line('▲'), hazard.kind.name().replace('_', " "), Paint::Bad)
    };
    let overwritten =
        |&(_, span): &(_, Span)| DiagramPointer::new(span, MarkShape::Line('▲'), "written over", Paint::Warning);
    hazards.iter().map(pointer).chain(effect.overwritten.iter().map(overwritten)).take(MAX).collect()
}

pub fn of_graph(mark: &GraphMark) -> DiagramPointer {
    DiagramPointer {
        span: mark.span,
        shape: MarkShape::Bracket('└', '┘'),
        labels: mark.labels.clone(),
        paint: mark.paint,
    }
}

/// Free bytes that only some streams may have yet, and those of them that the step's search could not.
pub fn unfinished_frees(sim: &Simulator, segment: &SegmentView, events: &[Event]) -> Vec<DiagramPointer> {
    let mut runs: Vec<(Span, Stream)> = Vec::new();
    for free in sim.policy().unfinished_frees(sim.ctx.device.order()).take(MAX_FREES) {
        let Some(offset) = free.bytes.start.checked_sub(segment.address).filter(|&offset| offset < segment.extent())
        else {
            continue;
        };
        let size = free.bytes.end - free.bytes.start;
        match runs.last_mut() {
            Some((span, stream)) if span.end() == offset && *stream == free.work.stream => span.size += size,
            _ => runs.push((Span { segment: segment.number, offset, size }, free.work.stream)),
        }
    }
    let pointer = |(span, stream): (Span, Stream)| {
        let is_passed = |event: &Event| matches!(event, Event::Pass { block, .. } if block.segment == span.segment && (span.offset..span.end()).contains(&block.offset));
        let (sign, paint) = if events.iter().any(is_passed) { ("✕ ", Paint::Bad) } else { ("", Paint::Pending) };
        DiagramPointer::new(span, GATHERS, format!("{sign}free queued on stream {stream}"), paint)
            .or(&format!("{sign}for stream {stream}"))
            .or(&format!("{sign}s{stream}"))
    };
    runs.into_iter().map(pointer).collect()
}

/// An arena's cursor, a rover, or a plan's high-water mark and the part of it that has no memory yet.
pub fn markers(sim: &Simulator, segment_view: &SegmentView) -> Vec<DiagramPointer> {
    let mut pointers = Vec::new();
    match (sim.markers().marker, segment_view.committed()) {
        (Some(Marker::Cursor { segment, offset }), _) => {
            pointers.push(DiagramPointer::new(point(segment, offset), MarkShape::Point('▲'), "cursor", Paint::Accent));
        }
        (Some(Marker::HighWater { offset, .. }), Some(committed)) => {
            pointers.push(DiagramPointer::new(
                point(segment_view.number, offset),
                MarkShape::Point('▲'),
                "high water",
                Paint::Accent,
            ));
            if let Some(size @ 1..) = segment_view.extent().checked_sub(committed) {
                let span = Span { segment: segment_view.number, offset: committed, size };
                pointers.push(DiagramPointer::new(span, MarkShape::Line('╌'), "only planned", Paint::Dim));
            }
        }
        _ => {}
    }
    if let Some(offset) = sim.markers().rover {
        pointers.push(DiagramPointer::new(point(0, offset), MarkShape::Point('▲'), "rover", Paint::Accent));
    }
    pointers
}

/// The neighbour or the buddy that a freed block is looking at.
pub fn look(stage_view: &StageView) -> Option<DiagramPointer> {
    if let StageKind::LookAtBuddy { buddy, is_free } = stage_view.stage? {
        let (label, paint) =
            if is_free { ("✓ buddy is free", Paint::Good) } else { ("✕ buddy in use", Paint::Warning) };
        return Some(DiagramPointer::new(buddy, MarkShape::Line('▲'), label, paint).or("buddy"));
    }
    let StageKind::Look { side, freed, neighbour } = stage_view.stage? else { return None };
    let Some(block) = neighbour else {
        let offset = if side == MergeSide::Left { freed.offset } else { freed.offset + freed.size };
        return Some(DiagramPointer::new(
            point(freed.segment, offset),
            MarkShape::Point('▲'),
            "the end",
            Paint::Warning,
        ));
    };
    let span = Span { offset: block.offset, size: block.size, ..freed };
    Some(match block.state {
        State::Free => DiagramPointer::new(span, MarkShape::Line('▲'), "✓ free", Paint::Good),
        state => DiagramPointer::new(span, MarkShape::Line('▲'), format!("✕ {}", state.name()), Paint::Warning),
    })
}

/// Why each free block that the search met is still free. `stream` is the request's.
pub fn candidates(stage_view: &StageView, stream: Option<Stream>, has_failed: bool) -> Vec<DiagramPointer> {
    let Some(search) = SearchProgress::among(stage_view.events) else { return Vec::new() };
    let mut pointers = Vec::new();
    for binned in stage_view.found() {
        let Some(segment) = stage_view.now.numbered(binned.segment) else { continue };
        let block = segment.block_at(binned.offset);
        if !block.is_some_and(|block| segment.span(block) == binned.span() && block.allocation.is_none()) {
            continue;
        }
        let other_stream = segment.stream.filter(|&own| Some(own) != stream);
        let (label, shorter, paint) = match search.fate(binned) {
            SearchVerdict::Unseen if search.found || binned.size < search.size && !has_failed => continue,
            SearchVerdict::Unseen if binned.size < search.size => ("✕ too small".into(), "✕ small", Paint::Bad),
            SearchVerdict::Unseen if let Some(own) = other_stream => {
                (format!("✕ for stream {own} only"), "✕ stream", Paint::Bad)
            }
            SearchVerdict::Unseen => ("✕ in another bin".into(), "✕ bin", Paint::Bad),
            SearchVerdict::TooSmall => ("✕ too small".into(), "✕ small", Paint::Bad),
            SearchVerdict::Fits => ("fits".into(), "✓", Paint::Good),
            SearchVerdict::Chosen => ("✓ chosen".into(), "✓", Paint::Step),
            SearchVerdict::Tied => ("= tied, but second".into(), "= tied", Paint::Warning),
            SearchVerdict::NotReached => ("not reached".into(), "·", Paint::Dim),
            SearchVerdict::Smaller => ("smaller".into(), "<", Paint::Dim),
            SearchVerdict::Larger => ("larger".into(), ">", Paint::Dim),
            SearchVerdict::PassedOver => {
                let (label, shorter) = match search.rule_against(binned) {
                    Some(PassOverRule::BelowPreferred) => ("✕ below the preferred".into(), "✕ below"),
                    Some(PassOverRule::LowerClass { class }) => {
                        (format!("✕ in class {}", tight_size(class)), "✕ class")
                    }
                    _ => ("✕ passed over".into(), "✕ skipped"),
                };
                (label, shorter, Paint::Warning)
            }
        };
        pointers.push(
            DiagramPointer::new(binned.span(), GATHERS, label, paint)
                .or(shorter)
                .or(&shorter[..shorter.ceil_char_boundary(1)]),
        );
    }
    for segment in stage_view.now.segments.iter().filter(|_| !search.found) {
        let would_do = segment.blocks.iter().filter(|block| block.state == State::Pending && block.size >= search.size);
        pointers.extend(
            would_do.map(|block| {
                DiagramPointer::new(segment.span(block), GATHERS, "✕ not free yet", Paint::Bad).or("✕ busy")
            }),
        );
    }
    pointers
}
