//! Who has had some bytes. A program's mistake is often older than the overlap that shows it.

use crate::engine::{EngineError, Placer, Setup};
use crate::heap::{AllocationInfo, Span};

/// A step at which a block over those bytes was given, or was freed.
pub struct OwnershipChange {
    pub step: usize,
    pub block: Span,
    pub allocation: AllocationInfo,
    pub is_free: bool,
}

/// Among the first `steps` steps, in their order.
pub fn ownership_changes(
    setup: &Setup,
    placer: &Placer,
    bytes: Span,
    steps: usize,
) -> Result<Vec<OwnershipChange>, EngineError> {
    let workload = &*setup.workload;
    let mut sim = setup.start(placer)?.silent();
    let mut found = Vec::new();
    for (step, content) in workload.steps[..steps].iter().enumerate() {
        let freed = content.freed().and_then(|buffer| sim.heap().buffer(buffer).block);
        let before = freed.map(|block| (sim.heap().span(block), sim.heap()[block].allocation));
        sim.step(&workload.steps);
        let after = sim.placed(workload).map(|block| (sim.heap().span(block), sim.heap()[block].allocation));
        if let Some((block, Some(allocation))) = before.or(after)
            && block.offset < bytes.end()
            && bytes.offset < block.end()
        {
            found.push(OwnershipChange { step, block, allocation, is_free: before.is_some() });
        }
    }
    Ok(found)
}
