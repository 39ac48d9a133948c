//! Where a workload's graphs are captured.

use std::ops::Range;

use super::{Capture, Step, Workload};

impl Workload {
    /// Each capture, with the steps inside it.
    pub fn captures(&self) -> Vec<(&Capture, Range<usize>)> {
        let mut captures: Vec<(&Capture, Range<usize>)> = Vec::new();
        for (index, step) in self.steps.iter().enumerate() {
            match (step.own(), captures.last_mut()) {
                (Step::Capture(capture), _) => captures.push((capture, index + 1..self.steps.len())),
                (Step::EndCapture, Some((_, inside))) => inside.end = index,
                _ => {}
            }
        }
        captures
    }

    /// Whether it has been cut off in the middle of a capture.
    pub fn ends_in_capture(&self) -> bool {
        let last = self.steps.iter().map(Step::own).rfind(|step| matches!(step, Step::Capture(_) | Step::EndCapture));
        matches!(last, Some(Step::Capture(_)))
    }

    /// Steps that ask the same of an allocator, of which any can then be taken out.
    pub fn steps_without_graphs(&self) -> Vec<Step> {
        let mut steps = Vec::new();
        let mut streams = std::collections::BTreeSet::new();
        for step in &self.steps {
            match step {
                Step::Capture(_) => steps.extend(streams.iter().copied().map(Step::Sync).chain([Step::EmptyCache])),
                Step::EndCapture | Step::Replay(_) => {}
                _ => steps.push(step.clone()),
            }
            match step {
                Step::RecordStream(_, stream) => _ = streams.insert(*stream),
                _ => streams.extend(step.request().map(|request| request.stream)),
            }
        }
        steps
    }
}
