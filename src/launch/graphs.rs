//! CUDA graphs: launches that are recorded once with their addresses, and replayed as they are.

use std::ops::Range;
use std::sync::Arc;

use super::pointer::PointerLife;
use super::prepared::PreparedLaunch;
use super::{DevicePointer, Operand, Rejection};
use crate::base::{FastHash, FastSet};
use crate::heap::{Heap, Span};
use crate::workload::{Birth, Capture, Pool};
use indexmap::IndexMap;

#[derive(Clone)]
pub struct CapturedGraph {
    pub capture: Arc<Capture>,
    pub launches: Vec<Arc<PreparedLaunch>>,
    /// Of the buffers that its capture made.
    births: Range<Birth>,
}

/// In the order of their captures.
#[derive(Clone, Default)]
pub struct CapturedGraphs {
    all: IndexMap<Arc<str>, Arc<CapturedGraph>, FastHash>,
    /// Whether the last is still being captured.
    is_open: bool,
}

/// Bytes that a graph's launches point to.
#[derive(Clone)]
pub struct GraphAddress {
    pub graph: Arc<str>,
    pub operand: Operand,
    pub span: Span,
    pub is_live: bool,
    /// Whether its buffer was made inside a capture.
    pub is_captured: bool,
}

impl CapturedGraphs {
    pub(super) fn begin(&mut self, capture: &Arc<Capture>, now: Birth) {
        let births = now..Birth::before(u32::MAX as usize);
        self.all.insert(
            capture.graph.clone(),
            Arc::new(CapturedGraph { capture: capture.clone(), launches: Vec::new(), births }),
        );
        self.is_open = true;
    }

    pub(super) fn open(&mut self) -> Option<&mut CapturedGraph> {
        self.all.last_mut().filter(|_| self.is_open).map(|(_, graph)| Arc::make_mut(graph))
    }

    /// Returns how many launches it holds.
    pub(super) fn end(&mut self, now: Birth) -> usize {
        let Some(graph) = self.open() else { return 0 };
        graph.births.end = now;
        let launches = graph.launches.len();
        self.is_open = false;
        launches
    }

    pub(super) fn get(&self, name: &str) -> Option<Arc<CapturedGraph>> {
        self.all.get(name).cloned()
    }

    pub(super) fn is_from_capture(&self, operand: Operand) -> bool {
        let Operand::Buffer(_, born) = operand else { return false };
        let first = self.all.partition_point(|_, graph| graph.births.end <= born);
        self.all.get_index(first).is_some_and(|(_, graph)| graph.births.contains(&born))
    }

    fn revisit(&self, pointer: &DevicePointer, heap: &Heap) -> Result<DevicePointer, Rejection> {
        let if_freed =
            if self.is_from_capture(pointer.operand) { PointerLife::Captured } else { PointerLife::Dangling };
        pointer.revisited(heap, if_freed)
    }

    /// A recorded launch, with what its addresses hold now.
    pub(super) fn revisit_launch(&self, launch: &PreparedLaunch, heap: &mut Heap) -> Result<PreparedLaunch, Rejection> {
        let mut now = launch.clone();
        for pointer in now.inputs.iter_mut().chain(&mut now.outputs).chain(&mut now.scratch) {
            *pointer = self.revisit(pointer, heap)?;
        }
        now.check_ranges(heap)?;
        Ok(now)
    }

    /// The names of those that have this pool.
    pub fn in_pool(&self, pool: Pool) -> impl Iterator<Item = &str> {
        self.all.values().filter(move |graph| graph.capture.pool == pool).map(|graph| &*graph.capture.graph)
    }

    /// Each once for each graph, unless its segment has gone. Only the first `most` arguments are looked at, the newest graph's first.
    pub fn addresses(&self, heap: &Heap, most: usize) -> Vec<GraphAddress> {
        let pointers = self.all.values().rev().flat_map(|graph| {
            graph.launches.iter().flat_map(|launch| launch.buffers()).map(|pointer| (&graph.capture.graph, pointer))
        });
        let mut addresses = Vec::new();
        let mut seen = FastSet::default();
        for (graph, pointer) in pointers.take(most) {
            let operand = pointer.operand;
            if seen.insert((graph, operand))
                && let Ok(now) = self.revisit(pointer, heap)
            {
                let (span, is_captured) = (now.span(0..now.size), self.is_from_capture(operand));
                addresses.push(GraphAddress {
                    graph: graph.clone(),
                    operand,
                    span,
                    is_live: now.is_live(),
                    is_captured,
                });
            }
        }
        addresses
    }

    /// Their launches are shared with every copy.
    pub(super) fn footprint(&self) -> usize {
        64 * self.all.len()
    }
}
