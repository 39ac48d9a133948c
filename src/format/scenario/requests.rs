//! What each buffer last asked for, among the steps so far.

use crate::base::FastMap;
use crate::workload::{BufferId, Request, Step};

/// It reads the steps only when it is asked, since few scenarios need it.
#[derive(Default)]
pub struct LatestRequests {
    by_buffer: FastMap<BufferId, Request>,
    steps_read: usize,
}

impl LatestRequests {
    pub fn of(&mut self, buffer: BufferId, steps: &[Step]) -> Option<Request> {
        let new = steps[self.steps_read..].iter().filter_map(Step::request);
        // One that is aligned to 0 is always rejected.
        let new = new.filter(|request| request.align != Some(0));
        self.by_buffer.extend(new.map(|request| (request.buffer, request)));
        self.steps_read = steps.len();
        self.by_buffer.get(&buffer).copied()
    }
}
