//! A trace's allocations, with where in the job each was made and freed, and what the program said that it is.

use std::collections::BTreeMap;

use super::places::{JobPlace, StackHint, StackPlace};
use crate::workload::{Allocation, Allocations, NotedTensor, Workload};

pub struct JobTrace<'a> {
    pub workload: &'a Workload,
    /// Without any that were typed.
    pub table: Allocations,
    /// By stack.
    pub places: &'a [StackPlace],
    /// How many rows are older than the trace.
    pub older: usize,
    /// How many steps tell of the job. After a fatal OOM, frees only unwind its stack.
    pub horizon: usize,
    /// For each row that was live at the census, what that says of it.
    pub counted: BTreeMap<usize, Option<&'a NotedTensor>>,
}

impl<'a> JobTrace<'a> {
    pub fn of(workload: &'a Workload, places: &'a [StackPlace]) -> Self {
        let mut table = Allocations::of(workload);
        table.rows.truncate(table.first_from(workload.recorded_steps()));
        let mut counted = BTreeMap::new();
        // A census is of the dump, and says nothing of a run that was cut short or changed.
        if let Some(census) = workload.evidence.census().filter(|_| workload.is_whole_recording()) {
            for (index, (row, address)) in table.rows.iter().zip(table.addresses(workload)).enumerate() {
                if let Some(address) = address.filter(|_| row.is_never_freed()) {
                    counted.insert(index, census.tensors.get(&address));
                }
            }
        }
        let horizon = workload.last_oom().filter(|_| workload.ends_at_oom()).unwrap_or(workload.steps.len());
        Self { workload, older: table.first_from(0), table, places, horizon, counted }
    }

    /// The rows that the trace itself made.
    pub fn own(&self) -> &[Allocation] {
        &self.table.rows[self.older..]
    }

    #[inline]
    pub fn place(&self, row: &Allocation) -> JobPlace {
        self.places[row.stack.index()].place
    }

    pub fn hint(&self, row: &Allocation) -> Option<StackHint> {
        self.places[row.stack.index()].hint
    }

    /// `Blank` if the file does not say.
    pub fn freed_in(&self, row: &Allocation) -> JobPlace {
        let free = row.end().and_then(|end| self.workload.steps[end].entry());
        // With `context="alloc"`, a free only repeats the stack of its allocation.
        free.filter(|free| free.stack != row.stack)
            .map_or(JobPlace::Blank, |free| self.places[free.stack.index()].place)
    }

    /// Whether nothing but the end of the program frees it.
    #[inline]
    pub fn lasts(&self, row: &Allocation) -> bool {
        row.reaches(self.own().last().map_or(0, Allocation::start).min(self.horizon))
    }
}
