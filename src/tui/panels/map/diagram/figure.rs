//! What one allocator's diagram has in it, and how many rows each part gets.

use super::pointers::{self, DiagramPointer};
use crate::alloc::{AllocError, Event, Merging, ProgramHalt};
use crate::engine::{Simulator, StepFailure};
use crate::heap::{Backing, Span, State};
use crate::stage::{SearchProgress, SegmentView, StageView};
use crate::tui::draw::Paint;
use crate::tui::panels::arguments::arguments;
use crate::tui::panels::map::graphs::{self, GraphMark};
use crate::workload::{Step, Workload};

const THICKEST: u16 = 7;
const MAX_PAIR_ROWS: u16 = 5;

/// One segment, and what goes with it.
pub struct SegmentFigure {
    pub segment: SegmentView,
    /// It has gone back to the device in this step.
    pub is_released: bool,
    pub is_new: bool,
    /// Whether it is a buddy allocator's pool.
    pub has_pairs: bool,
    pub above: Option<AboveBar>,
    pub below: Vec<DiagramPointer>,
    /// Buffers that have been freed, and whose bytes a graph still uses.
    pub ghosts: Vec<GraphMark>,
    /// These go below too, but give way to the name of a block that keeps them.
    pub candidates: Vec<DiagramPointer>,
}

impl SegmentFigure {
    pub fn has_pages(&self) -> bool {
        matches!(self.segment.backing, Backing::Pages { .. }) && !self.is_released
    }

    pub fn has_marks(&self) -> bool {
        !self.below.is_empty() || !self.candidates.is_empty()
    }
}

/// What stands over a bar, with a row of marks between.
pub enum AboveBar {
    Before(SegmentView),
    Request(UnplacedRequest),
    /// The block of a program's wrong answer.
    Claim(Span),
    /// The bytes that a launch, a read or a write touches.
    Touches,
}

/// A request that has no block yet, or never gets one.
#[derive(Clone, Copy)]
pub struct UnplacedRequest {
    pub size: u64,
    /// The larger size from which a TLSF searches.
    pub class: Option<u64>,
    /// The block that it is measured against.
    pub over: Option<Span>,
    pub has_failed: bool,
}

/// The rows of each part.
#[derive(Clone, Copy)]
pub struct Heights {
    pub bar: u16,
    pub above: u16,
    /// Whether there is a row between a bar and what stands over it.
    pub has_joint: bool,
    /// Whether every bar has a row under it, and not only those with something to point at.
    pub is_airy: bool,
    pub has_marks: bool,
    pub has_ruler: bool,
    /// Under a bar that has pairs.
    pub pairs: u16,
}

pub fn figures(
    stage_view: &StageView,
    sim: &Simulator,
    last_whole_sim: &Simulator,
    workload: &Workload,
) -> Vec<SegmentFigure> {
    let effect = sim.effect.as_ref().filter(|_| stage_view.is_over);
    let stream = sim.last_step(workload).and_then(Step::request).map(|request| request.stream);
    let mut below: Vec<DiagramPointer> = effect.into_iter().flat_map(|effect| pointers::hazards(effect)).collect();
    below.extend(pointers::look(stage_view));
    let request = request(stage_view, sim, workload);
    let (freed, live): (Vec<_>, Vec<_>) =
        graphs::marks(last_whole_sim, workload).into_iter().partition(|mark| mark.is_freed);
    below.extend(freed.iter().chain(&live).map(pointers::of_graph));
    let mut candidates = pointers::candidates(stage_view, stream, request.is_some_and(|request| request.has_failed));
    if sim.properties().orders_frees {
        // The frees that it could not use are pointed at one by one.
        candidates.retain(|pointer| pointer.paint != Paint::Warning);
    }
    let mut touched: Vec<u32> =
        effect.iter().flat_map(|effect| &effect.touches).map(|(span, _)| span.segment).collect();
    touched
        .extend(effect.iter().flat_map(|effect| arguments(effect, sim.heap())).map(|argument| argument.span.segment));

    let mut figures = Vec::new();
    for (index, segment) in stage_view.now.segments.iter().enumerate() {
        let is_new = stage_view.before.keyed(segment.key()).is_none();
        let above = match request {
            _ if let Some(&ProgramHalt::Wrong { block, .. }) = sim.halt()
                && stage_view.is_over =>
            {
                Some(AboveBar::Claim(block))
            }
            Some(request) if request.over.map_or(index == 0, |over| over.segment == segment.number) => {
                Some(AboveBar::Request(request))
            }
            _ if touched.contains(&segment.number) && !is_new => Some(AboveBar::Touches),
            _ => stage_view.uncut(segment.key()).filter(|before| differs(before, segment)).map(AboveBar::Before),
        };
        let is_own = |pointer: &mut DiagramPointer| pointer.span.segment == segment.number;
        let mut own: Vec<DiagramPointer> = below.extract_if(.., is_own).collect();
        own.extend(pointers::markers(last_whole_sim, segment).extract_if(.., is_own));
        own.extend(pointers::unfinished_frees(last_whole_sim, segment, stage_view.events));
        let candidates = candidates.extract_if(.., is_own).collect();
        let ghosts = freed.iter().filter(|mark| mark.span.segment == segment.number).cloned().collect();
        let has_pairs = sim.properties().merging == Merging::Buddy && segment.number == 0;
        figures.push(SegmentFigure {
            segment: segment.clone(),
            is_released: false,
            is_new,
            has_pairs,
            above,
            below: own,
            ghosts,
            candidates,
        });
    }
    for segment in stage_view.before.segments.iter().filter(|segment| stage_view.now.keyed(segment.key()).is_none()) {
        figures.push(SegmentFigure {
            segment: segment.clone(),
            is_released: true,
            is_new: false,
            has_pairs: false,
            above: None,
            below: Vec::new(),
            ghosts: Vec::new(),
            candidates: Vec::new(),
        });
    }
    figures.sort_by_key(|figure| figure.segment.address);
    figures
}

fn differs(before: &SegmentView, now: &SegmentView) -> bool {
    let is_same = before.mapped().len() == now.mapped().len() && now.mapped().iter().all(|block| before.has(block));
    (!is_same || before.committed() != now.committed()) && before.extent() > 0
}

/// The step's request, until it has its block.
pub fn request(stage_view: &StageView, sim: &Simulator, workload: &Workload) -> Option<UnplacedRequest> {
    let failed = match sim.failure {
        Some(StepFailure::Allocator(AllocError::OutOfMemory { size, .. })) if stage_view.is_over => Some(size),
        _ => None,
    };
    let mut size = failed;
    if !stage_view.is_over && stage_view.stage.is_some() {
        size = sim.last_request(workload).map(|request| request.size);
        for event in stage_view.events {
            match *event {
                Event::Round { requested, rounded, .. } | Event::RoundToPower { requested, rounded }
                    if size == Some(requested) =>
                {
                    size = Some(rounded)
                }
                Event::Split { .. }
                | Event::Whole { .. }
                | Event::Give { .. }
                | Event::Bump { .. }
                | Event::Append { .. } => return None,
                _ => {}
            }
        }
    }
    let blocks =
        stage_view.now.segments.iter().flat_map(|segment| segment.blocks.iter().map(move |block| (segment, block)));
    let free = blocks.filter(|(_, block)| block.state == State::Free);
    // A block that has just been reserved for it comes first. Of equals, a verdict speaks of the lowest.
    let is_fresh = |segment: &SegmentView| stage_view.before.keyed(segment.key()).is_none();
    let best = free
        .rev()
        .max_by_key(|(segment, block)| (is_fresh(segment), block.size))
        .map(|(segment, block)| segment.span(block));
    let is_for_a_block = sim.last_step(workload)?.request().is_some();
    let chosen = SearchProgress::among(stage_view.events).and_then(|search| search.chosen);
    Some(UnplacedRequest {
        size: size?,
        class: stage_view.events.iter().find_map(|event| match *event {
            Event::RoundToClass { class, .. } => Some(class),
            _ => None,
        }),
        over: chosen.or(best).filter(|_| is_for_a_block),
        has_failed: failed.is_some(),
    })
}

impl Heights {
    /// The roomiest that fit in `rows`. Room for one bar above another is always kept, so that the others hold still.
    pub fn fit(figures: &[SegmentFigure], rows: u16) -> Option<Self> {
        // The pairs are the point of a buddy allocator, so they get their rows first.
        let pairs = (rows / 3).min(MAX_PAIR_ROWS);
        let thin = Self { bar: 1, above: 1, has_joint: true, is_airy: false, has_marks: true, has_ruler: false, pairs };
        let mut choices = Vec::new();
        for bar in (2..=THICKEST).rev() {
            choices.push(Self { bar, above: (bar - 1).max(1), is_airy: true, has_ruler: true, ..thin });
        }
        choices.extend([
            Self { bar: 2, is_airy: true, ..thin },
            Self { is_airy: true, has_ruler: true, ..thin },
            Self { is_airy: true, ..thin },
            thin,
            Self { has_joint: false, ..thin },
            Self { has_joint: false, has_marks: false, ..thin },
            Self { above: 0, has_joint: false, has_marks: false, pairs: 0, ..thin },
        ]);
        choices.into_iter().find(|heights| heights.total(figures) <= usize::from(rows))
    }

    pub fn over(self) -> u16 {
        self.above + u16::from(self.has_joint)
    }

    pub fn under(self, figure: &SegmentFigure) -> u16 {
        u16::from(self.is_airy || self.has_marks && figure.has_marks())
    }

    fn total(self, figures: &[SegmentFigure]) -> usize {
        let pairs = |figure: &SegmentFigure| if figure.has_pairs { self.pairs } else { 0 };
        let rows = |figure: &SegmentFigure| {
            usize::from(if figure.is_released { 1 } else { self.bar + self.under(figure) + pairs(figure) })
        };
        let overs = figures.iter().filter(|figure| figure.above.is_some()).count().max(1);
        figures.iter().map(rows).sum::<usize>() + overs * usize::from(self.over()) + usize::from(self.has_ruler)
    }
}
