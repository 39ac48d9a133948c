//! What stands out in a run that did not fail.

use crate::analysis::{Explanation, Forecast, Growth};
use crate::workload::{Pool, Workload, lower_bound};

pub enum Remark<'a> {
    /// At the peak, this much had been freed and waited for another stream.
    Pending {
        bytes: u64,
        lower_bound: u64,
    },
    /// At the peak, blocks were this much larger than their requests. A pool that splits nothing may be why.
    Padding {
        bytes: u64,
        unsplit_pool: Option<Pool>,
    },
    Growing(&'a Growth),
    /// At the end, this much could go back to the device.
    Idle(u64),
}

impl Explanation {
    pub fn remarks(&self, workload: &Workload) -> Vec<Remark<'_>> {
        let mut remarks = Vec::new();
        let at_peak = &self.peak.moment.held;
        if at_peak.pending() > at_peak.live() / 10 {
            remarks.push(Remark::Pending { bytes: at_peak.pending(), lower_bound: lower_bound(workload).bytes });
        }
        let padding = (at_peak.live() + at_peak.pending()).saturating_sub(self.peak.requested);
        if padding > self.peak.reserved / 4 && workload.evidence.is_recorded() {
            let mut rules = workload.evidence.pools().into_iter().flat_map(|pools| &pools.rules);
            let unsplit_pool = rules.find(|(_, rules)| rules.no_split).map(|(&pool, _)| pool);
            remarks.push(Remark::Padding { bytes: padding, unsplit_pool });
        }
        let is_foretold = self.forecasts.iter().any(|warning| matches!(warning, Forecast::Filling { .. }));
        remarks.extend(self.growth.first().filter(|_| !is_foretold).map(Remark::Growing));

        let at_end = &self.held_at_end;
        let idle = self.at_end.reserved.saturating_sub(at_end.live() + at_end.pending() + at_end.non_releasable());
        let has_pools = at_end.by_pool.keys().any(|pool| pool.is_private());
        if self.peak.moment.position > 0 && self.model.is_some() && !has_pools && idle > self.at_end.reserved / 20 {
            remarks.push(Remark::Idle(idle));
        }
        remarks
    }
}
