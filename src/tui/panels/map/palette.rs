//! The colour of each block, and the legend that says what the colours mean.

use crate::analysis::Blame;
use crate::engine::Simulator;
use crate::heap::{Block, BlockId, State};
use crate::job::Job;
use crate::job::TreeGrouping;
use crate::report::blame_name;
use crate::stage::BlockView;
use crate::tui::draw::{HUES, Paint, Styled, USED, role_hue};
use crate::tui::panels::Canvas;
use crate::tui::panels::fill::Fill;
use crate::tui::panels::map::legend::HueLegend;
use crate::tui::state::{Colouring, Highlight, Session, stepped_block};
use crate::workload::Workload;

/// The last hue is grey, for whatever has no colour of its own.
const REST: usize = HUES - 1;

struct AgeBand {
    most_steps: usize,
    hue: usize,
    label: &'static str,
}

const AGES: [AgeBand; 5] = [
    AgeBand { most_steps: 10, hue: 4, label: "under 10" },
    AgeBand { most_steps: 100, hue: 5, label: "100" },
    AgeBand { most_steps: 1_000, hue: 3, label: "1,000" },
    AgeBand { most_steps: 10_000, hue: 1, label: "10,000" },
    AgeBand { most_steps: usize::MAX, hue: 0, label: "older" },
];

/// How a block is drawn.
#[derive(Clone, Copy, PartialEq)]
pub struct BlockStyle {
    pub state: State,
    pub paint: Paint,
    pub rank: DrawPriority,
}

/// In a cell with several blocks, the last of these shows.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum DrawPriority {
    Free,
    Dull,
    Used,
    Pending,
    Lit,
    Stepped,
    Picked,
}

impl DrawPriority {
    /// While nothing is lit, picked or stepped on.
    #[inline]
    fn usual(state: State) -> Self {
        match state {
            State::Free => Self::Free,
            State::Stranded => Self::Dull,
            State::Used | State::Unmapped => Self::Used,
            State::Pending => Self::Pending,
        }
    }
}

impl BlockStyle {
    pub const USED: Self = Self { state: State::Used, paint: USED, rank: DrawPriority::Used };

    pub fn is_free(self) -> bool {
        self.state == State::Free
    }

    pub fn is_emphasised(self) -> bool {
        self.rank >= DrawPriority::Stepped
    }
}

pub struct Palette<'a> {
    sim: &'a Simulator,
    pub workload: &'a Workload,
    job: &'a Job,
    colouring: Colouring,
    highlight: Option<&'a Highlight>,
    pub picked: Option<BlockId>,
    pub stepped: Option<BlockId>,
    /// Whether there is a row for annotations under the bars.
    pub has_annotations: bool,
    /// The lines that have a hue, in its order.
    lines: &'a [Blame],
}

impl<'a> Palette<'a> {
    pub fn new(session: &'a Session, lane: usize) -> Self {
        // Bins and addresses mean something only in the lane that they were picked in.
        let is_own = lane == session.lane_index();
        let lane = &session.run().lanes[lane];
        let pick = session.picked().filter(|pick| is_own || pick.allocation.is_some());
        let colouring = session.view().colouring;
        let lines = if colouring == Colouring::Line { session.revision().main_lines() } else { &[] };
        Self {
            sim: &lane.sim,
            workload: &lane.workload,
            job: &session.facts().job,
            colouring,
            highlight: session.highlight().filter(|highlight| is_own || !matches!(highlight, Highlight::Bin(_))),
            picked: pick.and_then(|pick| pick.block(lane.sorted_blocks())),
            stepped: stepped_block(lane, &lane.workload),
            has_annotations: false,
            lines: &lines[..lines.len().min(REST)],
        }
    }

    #[inline]
    pub fn look(&self, id: BlockId, block: &Block, is_odd: bool) -> BlockStyle {
        let is_lit = self.highlight.map(|highlight| highlight.covers(block, self.sim.heap(), self.workload, self.job));
        let usual = DrawPriority::usual(block.state);
        let (paint, rank) = match (block.state, is_lit) {
            _ if self.picked == Some(id) => (Paint::Picked, DrawPriority::Picked),
            // The line under a free block says enough, and a tint would make it look used.
            (State::Free, None) if self.has_annotations => (Paint::Free, usual),
            (_, None) if self.stepped == Some(id) => (Paint::Step, DrawPriority::Stepped),
            (_, Some(true)) => (Paint::Warning, DrawPriority::Lit),
            (State::Free, _) => (self.free(), usual),
            (_, Some(false)) => (Paint::Unlit, DrawPriority::Dull),
            (State::Pending, None) => (Paint::Pending, usual),
            (State::Stranded, None) => (Paint::Stranded, usual),
            (State::Used | State::Unmapped, None) => (Paint::Hue(self.hue(block), is_odd), usual),
        };
        BlockStyle { state: block.state, paint, rank }
    }

    /// While some blocks are lit, the free ones step back too.
    #[inline]
    pub fn free(&self) -> Paint {
        if self.highlight.is_some() { Paint::FreeDull } else { Paint::Free }
    }

    /// The colour of a used block that is not singled out. It may be from before the step, or from its middle.
    pub fn used(&self, block: &BlockView) -> Paint {
        let heap = self.sim.heap();
        let now = block.allocation.and_then(|allocation| heap.buffer(allocation.buffer).block).map(|id| &heap[id]);
        match now.filter(|now| now.allocation == block.allocation) {
            Some(now) => Paint::Hue(self.hue(now), false),
            None if self.colouring == Colouring::State => USED,
            None => Paint::Hue(REST, false),
        }
    }

    /// The rank of the block's look. This is much quicker than finding the whole look.
    #[inline]
    pub fn rank(&self, id: BlockId, block: &Block) -> DrawPriority {
        if self.highlight.is_none() && self.picked != Some(id) && self.stepped != Some(id) {
            return DrawPriority::usual(block.state);
        }
        self.look(id, block, false).rank
    }

    #[inline]
    fn hue(&self, block: &Block) -> usize {
        match self.colouring {
            Colouring::State => 0,
            Colouring::Role => block.allocation.map_or(REST, |allocation| role_hue(self.job.role(allocation))),
            Colouring::Line => {
                let blame = Blame::of(block, &self.workload.stacks);
                self.lines.iter().position(|&line| line == blame).unwrap_or(REST)
            }
            Colouring::Stream => usize::from(block.stream.0).min(REST),
            Colouring::Age => {
                let Some(born) = block.allocation.and_then(|allocation| allocation.born.step()) else { return REST };
                AGES.iter().find(|band| self.sim.position - born <= band.most_steps).map_or(0, |band| band.hue)
            }
        }
    }

    /// For the states that are on the map. A diagram names the rare ones where they are.
    pub fn state_legend(&self, canvas: &Canvas, with_rare: bool) -> Vec<Vec<Styled>> {
        let mut legend = Vec::new();
        if self.highlight.is_some() {
            legend.push(Fill::solid(Paint::Warning).legend(canvas, "lit"));
            // With no colour, the plain map halves the height of what is not lit.
            let symbol = if canvas.theme.is_mono() && with_rare { '▄' } else { '█' };
            legend.push(Fill { symbol, paint: Paint::Unlit }.legend(canvas, "used"));
        } else if self.colouring == Colouring::State || canvas.theme.is_mono() {
            legend.push(Fill::solid(USED).legend(canvas, "used"));
        }
        legend.push(Fill::free(self.free()).legend(canvas, "free"));
        for (state, symbol, paint) in [
            (State::Pending, '▚', Paint::Pending),
            (State::Stranded, '╳', Paint::Stranded),
            (State::Unmapped, '┄', Paint::Dim),
        ] {
            if with_rare && self.sim.heap().count(state) > 0 {
                legend.push(Fill { symbol, paint }.legend(canvas, state.name()));
            }
        }
        if self.picked.is_some() {
            legend.push(Fill { symbol: '▓', paint: Paint::Picked }.legend(canvas, "picked"));
        }
        if with_rare && self.stepped.is_some() && self.highlight.is_none() {
            legend.push(step_legend(canvas));
        }
        legend
    }

    /// `None` if the colours are the states'.
    pub fn hue_legend(&self, canvas: &Canvas, session: &Session) -> Option<HueLegend> {
        let mut legend = HueLegend::default();
        match self.colouring {
            Colouring::State => return None,
            Colouring::Role if canvas.theme.is_mono() => return None,
            Colouring::Role => {
                legend =
                    HueLegend::of_roles(session.revision().tree(TreeGrouping::Role).roots.iter().map(|root| root.role));
            }
            Colouring::Line => {
                legend.title = "line:";
                for (hue, &blame) in self.lines.iter().enumerate() {
                    let name = blame.line().map_or_else(
                        || blame_name(self.workload, blame),
                        |line| self.workload.stacks.line(line).short(),
                    );
                    legend.add(hue, &name);
                }
                legend.add(REST, "others");
            }
            Colouring::Stream => {
                legend.title = "stream:";
                for stream in session.facts().streams.iter().take_while(|stream| usize::from(stream.0) < REST) {
                    legend.add(stream.0.into(), &stream.to_string());
                }
                legend.add(REST, "others");
            }
            Colouring::Age => {
                legend.title = "age in steps:";
                for band in &AGES {
                    legend.add(band.hue, band.label);
                }
                legend.add(REST, "unknown");
            }
        }
        // No block has its hue while some are lit. The row stays, so that the map holds still.
        Some(if self.highlight.is_some() { HueLegend::default() } else { legend })
    }
}

pub fn step_legend(canvas: &Canvas) -> Vec<Styled> {
    Fill { symbol: '▓', paint: Paint::Step }.legend(canvas, "this step")
}
