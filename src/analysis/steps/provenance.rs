//! Who has had some bytes. A program's mistake is often older than the overlap that shows it.

use crate::engine::{Error, Placer, Setup};
use crate::heap::{AllocationInfo, Span};

/// A step at which a block over those bytes was given, or was freed.
pub struct OwnershipChange {
    pub step: usize,
    pub block: Span,
    pub tenant: AllocationInfo,
    pub is_free: bool,
}

/// Among the first `steps` steps, in their order.
pub fn handovers(setup: &Setup, subject: &Placer, bytes: Span, steps: usize) -> Result<Vec<OwnershipChange>, Error> {
    let workload = &*setup.workload;
    let mut machine = setup.start(subject)?.silent();
    let mut found = Vec::new();
    for (step, content) in workload.steps[..steps].iter().enumerate() {
        let freed = content.freed().and_then(|buffer| machine.heap().buffer(buffer).block);
        let before = freed.map(|block| (machine.heap().span(block), machine.heap()[block].tenant));
        machine.step(&workload.steps);
        let after = machine.placed(workload).map(|block| (machine.heap().span(block), machine.heap()[block].tenant));
        if let Some((block, Some(tenant))) = before.or(after)
            && block.offset < bytes.end()
            && bytes.offset < block.end()
        {
            found.push(OwnershipChange { step, block, tenant, is_free: before.is_some() });
        }
    }
    Ok(found)
}
