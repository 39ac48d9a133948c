//! Which allocation each tensor was, when `record` searched for its holder.

use std::sync::Arc;

use super::trace::JobTrace;
use crate::base::FastMap;
use crate::workload::{Allocation, Birth, BufferId, FoundTensor, HolderSearch, PythonHolder, SearchMoment, StackId};

/// A tensor, in one search.
#[derive(Clone, Copy)]
pub struct Sighting<'a> {
    pub tensor: &'a FoundTensor,
    pub holder: &'a PythonHolder,
    /// The search came just before this step.
    pub step: usize,
    /// Whether the optimizer had taken a step by then.
    pub is_after_a_step: bool,
}

/// The index of a search, and of one of its tensors.
type TensorIndex = (usize, usize);

#[derive(Clone, Default)]
pub struct FoundTensors {
    searches: Arc<[HolderSearch]>,
    /// For each search, the step of the next request that was served, or the end.
    steps: Vec<usize>,
    /// In the order of the searches.
    by_allocation: FastMap<(BufferId, Birth), Vec<TensorIndex>>,
    by_stack_and_size: FastMap<(StackId, u64), TensorIndex>,
    /// The same, of only those that an earlier search had met too.
    lasting: FastMap<(StackId, u64), TensorIndex>,
}

impl FoundTensors {
    pub(super) fn of(trace: &JobTrace) -> Self {
        let workload = trace.workload;
        let Some(process) = workload.evidence.process().filter(|_| workload.is_whole_recording()) else {
            return Self::default();
        };
        let mut found = Self { searches: process.searches.clone(), ..Self::default() };
        let mut alike = FastMap::<(StackId, u64), Vec<TensorIndex>>::default();
        for (index, search) in process.searches.iter().enumerate() {
            let served = trace.own().iter().rev().filter(|row| !row.has_failed()).map(Allocation::start);
            let mut around = [workload.steps.len()].into_iter().chain(served).skip(search.later_allocs as usize);
            let (next, last) = (around.next().unwrap_or(0), around.next());
            found.steps.push(next);
            let mut stacks: Vec<StackId> = search.tensors.iter().map(|tensor| tensor.stack).collect();
            found.match_rows(index, trace, last, &mut stacks);
            for (tensor, &stack) in stacks.iter().enumerate().filter(|(_, stack)| **stack != StackId::EMPTY) {
                alike.entry((stack, search.tensors[tensor].size)).or_default().push((index, tensor));
            }
        }
        found.by_stack_and_size = alike.into_iter().map(|(key, tensors)| (key, found.most_usual(tensors))).collect();
        let mut lasting = FastMap::<(StackId, u64), Vec<TensorIndex>>::default();
        for row in trace.table.rows.iter().filter(|_| process.searches.len() > 1) {
            if let Some([_, .., last]) = found.by_allocation.get(&(row.buffer, row.born)).map(Vec::as_slice) {
                lasting.entry((row.stack, row.size)).or_default().push(*last);
            }
        }
        found.lasting = lasting.into_iter().map(|(key, tensors)| (key, found.most_usual(tensors))).collect();
        found
    }

    /// One line makes every layer's result, and the last layer's may have another use than the rest.
    fn most_usual(&self, mut tensors: Vec<TensorIndex>) -> TensorIndex {
        let traits = |&index: &TensorIndex| {
            let Sighting { tensor, holder, .. } = self.sighting(index);
            (tensor.role, tensor.is_saved, tensor.is_needless, tensor.seen == tensor.size, &holder.path)
        };
        tensors.sort_by_key(traits);
        let largest = tensors.chunk_by(|one, other| traits(one) == traits(other)).max_by_key(|same| same.len());
        largest.map_or((0, 0), |same| same[same.len() - 1])
    }

    /// `last` is the last request before the search, if the trace has it. Each tensor that is matched gets its row's stack.
    fn match_rows(&mut self, search: usize, trace: &JobTrace, last: Option<usize>, stacks: &mut [StackId]) {
        let tensors = &self.searches[search].tensors;
        let by_address: FastMap<u64, usize> =
            tensors.iter().enumerate().map(|(index, tensor)| (tensor.address, index)).collect();
        let earlier = &trace.table.rows[..trace.table.first_from(last.map_or(0, |last| last + 1))];
        for (row, address) in earlier.iter().zip(trace.table.addresses(trace.workload)) {
            let Some(address) = address.filter(|_| row.reaches(last.unwrap_or(0))) else { continue };
            let Some(&index) = by_address.get(&address).filter(|&&index| tensors[index].size == row.size) else {
                continue;
            };
            self.by_allocation.entry((row.buffer, row.born)).or_default().push((search, index));
            stacks[index] = row.stack;
        }
    }

    pub fn searches(&self) -> &[HolderSearch] {
        &self.searches
    }

    pub fn at_end(&self) -> Option<&HolderSearch> {
        self.searches.iter().find(|search| search.moment == SearchMoment::End)
    }

    /// The search that saw the program as it was at its last OOM. `next` is the next request that was served, or the end.
    /// If there is none, the last search has the frames of the OOM's traceback.
    pub fn at_last_oom(&self, next: usize) -> Option<&HolderSearch> {
        let mut placed = self.searches.iter().zip(&self.steps);
        placed
            .find(|&(search, &step)| step == next && matches!(search.moment, SearchMoment::Oom | SearchMoment::End))
            .map(|(search, _)| search)
    }

    fn sighting(&self, (search, tensor): TensorIndex) -> Sighting<'_> {
        let tensor = &self.searches[search].tensors[tensor];
        Sighting {
            tensor,
            holder: &self.searches[search].holders[tensor.holder],
            step: self.steps[search],
            is_after_a_step: self.searches[search].step > Some(0),
        }
    }

    /// Of one allocation, in order.
    pub fn sightings(&self, buffer: BufferId, born: Birth) -> impl Iterator<Item = Sighting<'_>> {
        self.by_allocation.get(&(buffer, born)).into_iter().flatten().map(|&index| self.sighting(index))
    }

    /// The one that is nearest to a step.
    #[inline]
    pub fn near(&self, buffer: BufferId, born: Birth, step: usize) -> Option<Sighting<'_>> {
        if self.by_allocation.is_empty() {
            return None;
        }
        self.sightings(buffer, born).min_by_key(|sighting| sighting.step.abs_diff(step))
    }

    /// Of one with that stack and size that had outlasted its own step. What its graph once saved may be a result by then.
    pub fn like_lasting(&self, stack: StackId, size: u64) -> Option<Sighting<'_>> {
        self.lasting.get(&(stack, size)).map(|&index| self.sighting(index))
    }

    /// Of any allocation with that stack and size, as in another step.
    pub fn like(&self, stack: StackId, size: u64) -> Option<Sighting<'_>> {
        self.by_stack_and_size.get(&(stack, size)).map(|&index| self.sighting(index))
    }
}
