//! The colour of each block, and the legend that says what the colours mean.

use crate::analysis::Blame;
use crate::engine::Machine;
use crate::heap::{Block, BlockId, State};
use crate::report::blame_name;
use crate::tui::canvas::{Canvas, Ink};
use crate::tui::selection::{Highlight, stepped_block};
use crate::tui::session::Session;
use crate::tui::theme::{HUES, Paint, USED};
use crate::tui::view::Colouring;
use crate::workload::Workload;

/// The last hue is grey, for whatever has no colour of its own.
const REST: usize = HUES - 1;
/// Buffers are as old as one of these, in steps.
const AGES: [(usize, usize, &str); 5] =
    [(10, 4, "under 10"), (100, 5, "100"), (1_000, 3, "1,000"), (10_000, 1, "10,000"), (usize::MAX, 0, "older")];

#[derive(Clone, Copy, PartialEq)]
pub struct Look {
    pub state: State,
    pub paint: Paint,
    /// In a cell with several blocks, the highest shows.
    pub rank: u8,
}

impl Look {
    pub const USED: Self = Self { state: State::Used, paint: USED, rank: 2 };

    pub fn is_emphasised(self) -> bool {
        matches!(self.paint, Paint::Step | Paint::Picked)
    }
}

pub struct Palette<'a> {
    machine: &'a Machine,
    workload: &'a Workload,
    colouring: Colouring,
    lit: Option<&'a Highlight>,
    pub picked: Option<BlockId>,
    pub stepped: Option<BlockId>,
    /// Whether there is a row for marks under the bars.
    pub has_marks: bool,
    /// The lines that have a hue, in its order.
    lines: Vec<Blame>,
}

impl<'a> Palette<'a> {
    pub fn new(session: &'a Session, lane: usize) -> Self {
        let is_own = lane == session.view.lane;
        let (lane, workload) = (&session.run.lanes[lane], session.workload());
        let picked = session
            .selection
            .filter(|selection| is_own || selection.tenant.is_some())
            .and_then(|selection| selection.block(lane.chart()));
        let lit = session.lit.as_ref().filter(|lit| is_own || !matches!(lit, Highlight::Bin(_)));
        let colouring = session.view.colouring;
        let lines = if colouring == Colouring::Line {
            session.main_lines().iter().copied().take(REST).collect()
        } else {
            Vec::new()
        };
        Self {
            machine: &lane.machine,
            workload,
            colouring,
            lit,
            picked,
            stepped: stepped_block(lane, workload),
            has_marks: false,
            lines,
        }
    }

    #[inline]
    pub fn look(&self, id: BlockId, block: &Block, is_odd: bool) -> Look {
        let is_lit = self.lit.map(|lit| lit.covers(block, self.machine.heap(), self.workload));
        let (paint, rank) = match (block.state, is_lit) {
            _ if self.picked == Some(id) => (Paint::Picked, 6),
            // The mark under a free block says enough, and a tint would make it look used.
            (State::Free, None) if self.has_marks => (Paint::Free, 0),
            _ if self.stepped == Some(id) && is_lit.is_none() => (Paint::Step, 5),
            (_, Some(true)) => (Paint::Warning, 4),
            (State::Free, _) => (Paint::Free, 0),
            (_, Some(false)) => (Paint::Unlit, 1),
            (State::Pending, _) => (Paint::Pending, 3),
            (State::Stranded, _) => (Paint::Stranded, 1),
            _ => (Paint::Hue(self.hue(block), is_odd), 2),
        };
        Look { state: block.state, paint, rank }
    }

    #[inline]
    fn hue(&self, block: &Block) -> usize {
        match self.colouring {
            Colouring::State => 0,
            Colouring::Line => {
                let blame = Blame::of(block, &self.workload.stacks);
                self.lines.iter().position(|&line| line == blame).unwrap_or(REST)
            }
            Colouring::Stream => usize::from(block.stream.0).min(REST),
            Colouring::Age => match block.tenant.and_then(|tenant| tenant.born.step()) {
                Some(born) => {
                    AGES.iter().find(|(most, ..)| self.machine.position - born <= *most).map_or(0, |&(_, hue, _)| hue)
                }
                None => REST,
            },
        }
    }

    /// For the states that are on the map.
    pub fn states(&self, canvas: &Canvas) -> Vec<Vec<Ink>> {
        let heap = self.machine.heap();
        let states = [
            (State::Used, "█", USED),
            (State::Free, "░", Paint::Dim),
            (State::Pending, "▚", Paint::Pending),
            (State::Stranded, "╳", Paint::Stranded),
            (State::Unmapped, "┄", Paint::Dim),
        ];
        let present = states
            .into_iter()
            .filter(|&(state, ..)| matches!(state, State::Used | State::Free) || heap.count(state) > 0);
        let mut keys: Vec<_> = present
            .map(|(state, symbol, paint)| key(canvas, symbol, paint, &format!("{state:?}").to_lowercase()))
            .collect();
        let symbol = if canvas.theme.is_mono() { "▓" } else { "█" };
        keys.extend(self.lit.map(|_| key(canvas, "█", Paint::Warning, "lit")));
        keys.extend(self.picked.map(|_| key(canvas, symbol, Paint::Picked, "picked")));
        keys.extend(self.stepped.filter(|_| self.lit.is_none()).map(|_| key(canvas, symbol, Paint::Step, "this step")));
        keys
    }

    /// For the hues, unless the colours are the states'.
    pub fn hues(&self, canvas: &Canvas, session: &Session) -> Vec<Ink> {
        let (title, labels): (_, Vec<(usize, String)>) = match self.colouring {
            Colouring::State => return Vec::new(),
            Colouring::Line => {
                let name = |&blame: &Blame| {
                    if let Blame::Line(line) = blame {
                        self.workload.stacks.line(line).short()
                    } else {
                        blame_name(self.workload, blame)
                    }
                };
                ("line", self.lines.iter().map(name).enumerate().chain([(REST, "others".into())]).collect())
            }
            Colouring::Stream => {
                let hues = session
                    .facts
                    .streams
                    .iter()
                    .map(|stream| usize::from(stream.0))
                    .filter(|&hue| hue < REST)
                    .map(|hue| (hue, hue.to_string()));
                ("stream", hues.chain([(REST, "others".into())]).collect())
            }
            Colouring::Age => (
                "age in steps",
                AGES.iter().map(|&(_, hue, label)| (hue, label.into())).chain([(REST, "unknown".into())]).collect(),
            ),
        };
        let keys = labels.into_iter().flat_map(|(hue, label)| key(canvas, " █", Paint::Hue(hue, false), &label));
        [canvas.ink(format!("{title}:"), Paint::Dim)].into_iter().chain(keys).collect()
    }
}

fn key(canvas: &Canvas, symbol: &str, paint: Paint, label: &str) -> Vec<Ink> {
    // A square does not run into the bars below it.
    let symbol = if canvas.theme.is_mono() { symbol.into() } else { symbol.replace('█', "■") };
    vec![canvas.ink(symbol, paint), canvas.ink(format!(" {label}"), Paint::Dim)]
}
