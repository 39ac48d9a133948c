//! The addresses that captured graphs still use, whatever has become of their buffers.

use crate::engine::Simulator;
use crate::heap::Span;
use crate::launch::GraphAddress;
use crate::report::operand_name;
use crate::tui::draw::Paint;
use crate::workload::Workload;

/// So many of the graphs' arguments are looked at.
const MAX_ARGUMENTS: usize = 4000;
pub const GRAPH: Paint = Paint::Pending;

#[derive(Clone)]
pub struct GraphMark {
    pub span: Span,
    /// Of its buffer, if it has only one.
    pub name: Option<String>,
    /// The longest first.
    pub labels: Vec<String>,
    pub paint: Paint,
    pub is_freed: bool,
}

/// The worst first. Graphs that use the same bytes share one.
pub fn marks(sim: &Simulator, workload: &Workload) -> Vec<GraphMark> {
    let mut addresses = sim.graphs().addresses(sim.heap(), MAX_ARGUMENTS);
    addresses.retain(|address| address.span.size > 0);
    addresses.sort_by_key(|address| (address.span.segment, address.span.offset, address.span.size, address.is_live));
    let mut marks: Vec<GraphMark> =
        addresses.chunk_by(|a, b| a.span == b.span).map(|same| mark(same, workload)).collect();
    // Temporaries take turns with the same bytes.
    marks.sort_by_key(|mark| (mark.is_freed, mark.paint == Paint::Bad));
    marks.dedup_by(|next, first| {
        let is_alike = first.is_freed && first.paint == next.paint;
        let overlaps = is_alike && next.span.segment == first.span.segment && next.span.offset < first.span.end();
        if overlaps {
            first.span.size = first.span.end().max(next.span.end()) - first.span.offset;
            first.name = None;
            if first.labels != next.labels {
                first.labels = vec!["graphs still use".into(), "graphs".into()];
            }
        }
        overlaps
    });
    marks.sort_by_key(|mark| (mark.paint != Paint::Bad, !mark.is_freed));
    marks
}

fn mark(same: &[GraphAddress], workload: &Workload) -> GraphMark {
    let first = &same[0];
    let mut graphs: Vec<&str> = same.iter().map(|address| &*address.graph).collect();
    graphs.sort_unstable();
    graphs.dedup();
    let name = Some(operand_name(workload, first.operand));
    let names = graphs.join(" + ");
    let labels = match (&graphs[..], first.is_live) {
        ([_], true) => vec![format!("{names} uses"), names],
        ([_], false) => vec![format!("{names} still uses"), format!("{names} uses"), names],
        _ => vec![format!("{names} use"), names, format!("{} graphs", graphs.len())],
    };
    let paint = if first.is_live || first.is_captured { GRAPH } else { Paint::Bad };
    GraphMark { span: first.span, name, labels, paint, is_freed: !first.is_live }
}
