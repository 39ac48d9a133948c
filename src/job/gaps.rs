//! The job of a live file with gaps. The order of the events in a gap is made up, so each stretch between two is read
//! as a trace of its own.

use std::collections::HashMap;

use super::places::{JobPlace, StackPlace};
use super::trace::JobTrace;
use super::{ByRole, Job, Phase, roles};
use crate::workload::{Birth, BufferId, LiveInfo, Role, StackId, Workload};

/// Each takes a pass over the heap, so in a file with more only the latest are read.
const MAX_STRETCHES: usize = 64;

pub fn job_of(workload: &Workload, live: &LiveInfo, places: &[StackPlace]) -> Job {
    let trace = JobTrace::of(workload, places);
    let mut ranges = live.stretches(workload.steps.len());
    ranges.drain(..ranges.len().saturating_sub(MAX_STRETCHES));

    let mut roles = vec![Role::Unknown; trace.table.rows.len()];
    let mut phases: Vec<Phase> = Vec::new();
    let mut iterations = 0;
    // The latest row of each buffer, among those before `next`.
    let mut latest: HashMap<BufferId, usize> = HashMap::new();
    let mut next = 0;
    for (stretch, range) in workload.stretches(ranges.clone()).zip(ranges) {
        let job = Job::of_whole_trace(&stretch, places);
        let first = trace.table.first_from(range.start);
        latest.extend((next..first).map(|index| (trace.table.rows[index].buffer, index)));
        next = first;
        for (buffer, &role) in &job.older {
            if let Some(&index) = latest.get(buffer).filter(|&&index| roles[index] == Role::Unknown) {
                roles[index] = role;
            }
        }
        let own = first..trace.table.first_from(range.end);
        for (row, role) in trace.table.rows[own.clone()].iter().zip(&mut roles[own]) {
            *role = job.role_at(row.start() - range.start);
        }
        for phase in &job.phases {
            let iteration = phase.iteration.map(|iteration| iterations + iteration);
            phases.push(Phase { start: range.start + phase.start, iteration, ..*phase });
        }
        iterations += job.iterations().unwrap_or(0);
    }
    fill_in_gaps(&mut roles, &trace, live);
    roles::apply_census(&trace, &mut roles);
    Job { gaps: live.gaps.clone(), ..Job::with_roles(&trace, &roles, phases) }
}

/// A block that was only sampled has the role that nearly all of its stack's have. The ends of a stretch blur a few.
fn fill_in_gaps(roles: &mut [Role], trace: &JobTrace, live: &LiveInfo) {
    let is_sampled = |born: Birth| born.step().is_none_or(|step| live.has_gap_in(step..step + 1));
    let mut counts: HashMap<StackId, ByRole> = HashMap::new();
    for (row, &role) in trace.table.rows.iter().zip(&*roles).filter(|(row, _)| !is_sampled(row.born)) {
        counts.entry(row.stack).or_default()[role] += 1;
    }
    let usual = |counts: &ByRole| Role::ALL.into_iter().find(|&role| counts[role] * 10 >= counts.total() * 9);
    for (row, role) in trace.table.rows.iter().zip(roles).filter(|(row, _)| is_sampled(row.born)) {
        // A line that makes activations may also make a workspace, or leak.
        let is_brief = live.lines_between(row.start(), row.end().unwrap_or(usize::MAX)) <= 1;
        let is_fleeting = |role: Role| matches!(role, Role::Activations | Role::Temporaries);
        let by_stack = counts.get(&row.stack).and_then(usual);
        let by_stack = by_stack.filter(|&role| trace.place(row) != JobPlace::Blank && (is_brief || !is_fleeting(role)));
        let by_place = Some(roles::by_place_alone(trace.place(row))).filter(|&role| !is_fleeting(role));
        if *role == Role::Unknown {
            *role = by_stack.or(by_place).unwrap_or_default();
        }
    }
}
