//! Checks a scenario's `Expect`s against what happened.

use serde::Serialize;

use super::{Placer, Simulator};
use crate::workload::{Expectation, MarkKind, Workload};

#[derive(Serialize)]
pub struct ExpectCheck {
    pub key: &'static str,
    pub expected: String,
    pub found: String,
}

impl ExpectCheck {
    pub fn holds(&self) -> bool {
        self.expected == self.found
    }
}

/// What the scenario expects of this allocator after the simulator's last step.
pub fn checks(workload: &Workload, placer: &Placer, sim: &Simulator) -> Vec<ExpectCheck> {
    let expectations = workload.marks_at(sim.position).iter().filter_map(|mark| match &mark.kind {
        MarkKind::Expect(expected) => Some(expected),
        _ => None,
    });
    let own =
        expectations.filter(|expected| expected.allocator.as_ref().is_none_or(|spec| *spec == placer.to_string()));
    own.flat_map(|expected| compare(expected, workload, sim)).collect()
}

fn compare(expected: &Expectation, workload: &Workload, sim: &Simulator) -> Vec<ExpectCheck> {
    fn check<T: ToString>(key: &'static str, expected: Option<T>, found: Option<T>) -> Option<ExpectCheck> {
        Some(ExpectCheck {
            key,
            expected: expected?.to_string(),
            found: found.map_or_else(|| "none".into(), |found| found.to_string()),
        })
    }
    let placement = sim.placement(workload);
    let effect = sim.effect.as_deref();
    let hazard = effect.and_then(|effect| effect.hazards.first()).map(|hazard| hazard.kind.name());
    // Fewer expected values check the start of the buffer.
    let shown = |values: &[Option<f32>]| {
        let values = values.iter().take(expected.values.as_ref().map_or(0, Vec::len));
        let words: Vec<String> =
            values.map(|value| value.map_or("unknown".into(), |value| format!("{value:?}"))).collect();
        format!("[{}]", words.join(", "))
    };
    let checks = [
        check("status", expected.status.map(|status| status.name()), Some(sim.status().name())),
        check("segment", expected.segment, placement.segment),
        check("offset", expected.offset, placement.offset),
        check("block_size", expected.block_size, placement.block_size),
        check("reserved", expected.reserved, Some(sim.reserved())),
        check("high_water", expected.high_water, sim.high_water()),
        check("free_blocks", expected.free_blocks, Some(sim.free_blocks())),
        check("largest_free_block", expected.largest_free_block, Some(sim.largest_free())),
        check("reason", expected.reason.as_deref(), sim.reason()),
        check("hazard", expected.hazard.as_deref(), hazard),
        check(
            "rebased",
            expected.rebased,
            effect.filter(|effect| effect.is_launched()).map(|effect| effect.is_rebased),
        ),
        check(
            "values",
            expected.values.as_ref().map(|values| format!("{values:?}")),
            effect.and_then(|effect| effect.values.as_deref()).map(shown),
        ),
    ];
    checks.into_iter().flatten().collect()
}
