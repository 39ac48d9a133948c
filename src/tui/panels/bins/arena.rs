//! An arena has no bins to speak of. It shows its marks and its losses.

use crate::alloc::Marker;
use crate::base::{Bytes, Precise};
use crate::engine::Lane;
use crate::heap::{BlockOrigin, State};
use crate::tui::draw::Styled;
use crate::tui::panels::Canvas;
use crate::tui::panels::waste::Waste;

pub struct ArenaFigure {
    pub label: Vec<Styled>,
    pub value: String,
}

pub fn figures(canvas: &Canvas, lane: &Lane) -> Vec<ArenaFigure> {
    let sim = &lane.sim;
    let heap = sim.heap();
    let figure = |label: &str, value: String| ArenaFigure { label: vec![canvas.dim(label)], value };
    let lost = |waste: Waste| {
        let mut bytes = 0;
        for state in State::ALL {
            for origin in BlockOrigin::ALL.into_iter().filter(|&origin| Waste::of(state, origin) == Some(waste)) {
                bytes += lane.sorted_blocks().bytes(state, origin);
            }
        }
        ArenaFigure {
            label: vec![canvas.painted(waste.texture(), waste.paint()), canvas.dim(format!(" {}", waste.name()))],
            value: Bytes(bytes).to_string(),
        }
    };
    let part = |waste: Waste| {
        let mut figure = lost(waste);
        figure.label.insert(0, Styled::plain("  "));
        figure
    };
    match sim.markers().marker {
        Some(Marker::Cursor { segment, offset }) => vec![
            figure("cursor", format!("#{segment}+{}", Bytes(offset))),
            figure("left", Bytes(sim.markers().tail.map_or(0, |tail| heap[tail].size)).to_string()),
            figure("stranded", Bytes(heap.bytes(State::Stranded)).to_string()),
            part(Waste::Freed),
            part(Waste::Padding),
            part(Waste::Abandoned),
        ],
        Some(Marker::HighWater { offset, .. }) if sim.properties().plans => vec![
            figure("high water", Precise(offset).to_string()),
            figure("committed", Bytes(heap.segments().next().map_or(0, |plan| heap[plan].backed())).to_string()),
            lost(Waste::Padding),
        ],
        Some(Marker::HighWater { .. }) | None => Vec::new(),
    }
}
