//! What the program itself holds from step to step, whatever an allocator makes of it.

use crate::workload::{Action, Request, StackId, Step, Workload};

pub struct Lifetimes {
    held: Vec<Option<(StackId, u64)>>,
    /// The slots filled since the last reset, so that one need not look at them all. A recording has no resets.
    filled: Option<Vec<usize>>,
    /// By stack. Wide, since nothing has refused these requests yet.
    pub by_stack: Vec<u128>,
    pub total: u128,
}

impl Lifetimes {
    pub fn at_start(workload: &Workload) -> Self {
        let mut lifetimes = Self {
            held: vec![None; workload.buffers.end()],
            filled: (!workload.is_whole_recording()).then(Vec::new),
            by_stack: vec![0; workload.stacks.count()],
            total: 0,
        };
        for request in workload.evidence.older_requests() {
            lifetimes.hold(&request);
        }
        lifetimes
    }

    /// Takes a step, and tells `fell` of each stack that now holds less.
    #[inline]
    pub fn follow(&mut self, step: &Step, mut fell: impl FnMut(StackId, u128)) {
        match step {
            Step::Alloc(request) => self.hold(request),
            Step::Recorded(record) if record.action == Action::Alloc => self.hold(&record.request()),
            Step::Reset => {
                for index in self.filled.replace(Vec::new()).unwrap_or_default() {
                    self.let_go(index, &mut fell);
                }
            }
            _ => {
                if let Some(buffer) = step.freed() {
                    self.let_go(buffer.index(), &mut fell);
                }
            }
        }
    }

    #[inline]
    fn hold(&mut self, request: &Request) {
        if let slot @ None = &mut self.held[request.buffer.index()] {
            *slot = Some((request.stack, request.size));
            if let Some(filled) = &mut self.filled {
                filled.push(request.buffer.index());
            }
            self.by_stack[request.stack.index()] += u128::from(request.size);
            self.total += u128::from(request.size);
        }
    }

    #[inline]
    fn let_go(&mut self, index: usize, fell: &mut impl FnMut(StackId, u128)) {
        if let Some((stack, size)) = self.held[index].take() {
            self.by_stack[stack.index()] -= u128::from(size);
            self.total -= u128::from(size);
            fell(stack, self.by_stack[stack.index()]);
        }
    }
}

/// The most bytes that the program needs at once, its last failed request included. No allocator does with less.
pub fn lower_bound(workload: &Workload) -> u64 {
    greatest_need(workload).bytes
}

#[derive(Clone, Copy)]
pub struct Need {
    pub bytes: u64,
    pub position: usize,
}

/// The lower bound, and where it is first reached.
pub fn greatest_need(workload: &Workload) -> Need {
    let last_oom = workload.last_oom();
    let mut lifetimes = Lifetimes::at_start(workload);
    let mut most = lifetimes.total;
    let mut position = 0;
    for (index, step) in workload.steps.iter().enumerate() {
        lifetimes.follow(step, |_, _| {});
        let failed = step.request().filter(|_| Some(index) == last_oom).map_or(0, |request| request.size);
        if lifetimes.total + u128::from(failed) > most {
            most = lifetimes.total + u128::from(failed);
            position = index + 1;
        }
    }
    Need { bytes: most.try_into().unwrap_or(u64::MAX), position }
}
