//! What every check may ask of one moment of a job. A row is an index of the table of allocations.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ops::Range;

use super::long_batch::PassSizes;
use super::{Activity, kv_cache};
use crate::job::{Job, JobPlace, Pass, Sighting};
use crate::workload::{Allocation, Allocations, HolderKind, HolderSearch, Role, RowEdit, StackId, Workload};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    Oom,
    Peak,
}

pub struct JobMoment<'a> {
    pub workload: &'a Workload,
    pub job: &'a Job,
    pub table: &'a Allocations,
    pub occasion: Occasion,
    pub step: usize,
    /// The row of the request at that step.
    pub request: Option<usize>,
    /// The same, if the program was refused it.
    pub failed: Option<usize>,
    /// The index of the last pass that has begun.
    pub pass: Option<usize>,
    /// The search that saw this very moment.
    pub search: Option<&'a HolderSearch>,
    /// What is live, with a request that failed, and has not been claimed by a check. In order.
    pub unclaimed: Vec<usize>,
    /// The bytes of all of that, claimed or not.
    pub total: u64,
    /// In order, the stacks that make a cache of keys and values, if this is a generation.
    pub cache_stacks: Vec<StackId>,
    pub activity: Option<Activity>,
    pass_sizes: OnceCell<Option<PassSizes>>,
    /// The first row of each model that is built, in order.
    builds: OnceCell<Vec<usize>>,
}

impl<'a> JobMoment<'a> {
    pub fn new(step: usize, occasion: Occasion, table: &'a Allocations, job: &'a Job, workload: &'a Workload) -> Self {
        let born = table.first_from(step + 1);
        let request = born.checked_sub(1).filter(|&row| table.rows[row].born.step() == Some(step));
        let failed = request.filter(|&row| table.rows[row].has_failed());
        let is_live = |&row: &usize| table.rows[row].reaches(step + 1) || Some(row) == failed;
        let next_served = table.rows[born..].iter().find(|row| !row.has_failed());
        let search = job.found.at_last_oom(next_served.map_or(workload.steps.len(), Allocation::start));
        let mut moment = Self {
            workload,
            job,
            table,
            occasion,
            step,
            request,
            failed,
            pass: job.pass_at(step),
            search: search.filter(|_| workload.last_oom() == Some(step)),
            unclaimed: (0..born).filter(is_live).collect(),
            total: 0,
            cache_stacks: Vec::new(),
            activity: None,
            pass_sizes: OnceCell::new(),
            builds: OnceCell::new(),
        };
        moment.total = moment.bytes(&moment.unclaimed);
        moment.unclaimed.retain(|&row| job.role_of_row(&table.rows[row]) != Role::Workspace);
        moment.cache_stacks = kv_cache::stacks(&moment);
        moment
    }

    /// The positions whose peak a saving lowers. For a real OOM that is the attempt which ended in it.
    pub fn counted(&self) -> Range<usize> {
        let Some(failed) = self.failed else { return 0..self.workload.steps.len() + 1 };
        let earlier = self.table.rows[..failed].iter().rfind(|row| row.has_failed()).map(Allocation::start);
        let attempt = |earlier: usize| self.current_pass().map_or(0, |pass| pass.start).max(earlier) + 1;
        earlier.map_or(0, attempt)..self.step + 2
    }

    pub fn row(&self, row: usize) -> &'a Allocation {
        &self.table.rows[row]
    }

    pub fn role(&self, row: usize) -> Role {
        self.job.role_of_row(self.row(row))
    }

    pub fn place(&self, row: usize) -> JobPlace {
        self.job.place(self.row(row).stack)
    }

    /// Whether it is no weight, gradient or state, and no workspace.
    pub fn is_data(&self, row: usize) -> bool {
        matches!(self.role(row), Role::Activations | Role::Temporaries | Role::Unknown)
            && self.sighting(row).is_none_or(|seen| seen.tensor.role.is_none())
    }

    pub fn bytes(&self, rows: &[usize]) -> u64 {
        rows.iter().map(|&row| self.row(row).size).fold(0, u64::saturating_add)
    }

    /// How many elements it has, if each is of one of these sizes.
    pub fn element_counts<const N: usize>(
        &self,
        row: usize,
        item_sizes: [u64; N],
    ) -> impl Iterator<Item = u64> + use<N> {
        let size = self.row(row).size;
        item_sizes.into_iter().filter(move |&item| size.is_multiple_of(item)).map(move |item| size / item)
    }

    pub fn unclaimed_where(&self, holds: impl Fn(usize) -> bool) -> Vec<usize> {
        self.unclaimed.iter().copied().filter(|&row| holds(row)).collect()
    }

    /// Only what holds a tenth of all that is live is named as a cause.
    pub fn if_large(&self, rows: Vec<usize>) -> Option<Vec<usize>> {
        (!rows.is_empty() && self.bytes(&rows) >= self.total / 10).then_some(rows)
    }

    pub fn by_stack(&self, rows: &[usize]) -> BTreeMap<StackId, Vec<usize>> {
        let mut groups = BTreeMap::<_, Vec<usize>>::new();
        for &row in rows {
            groups.entry(self.row(row).stack).or_default().push(row);
        }
        groups
    }

    /// Every row of the trace that has the stack of one of these.
    pub fn of_same_stacks(&self, rows: &[usize]) -> Vec<usize> {
        let mut is_wanted = vec![false; self.workload.stacks.count()];
        for &row in rows {
            is_wanted[self.row(row).stack.index()] = self.row(row).stack != StackId::EMPTY;
        }
        let is_of_them = |&row: &usize| is_wanted[self.row(row).stack.index()] && self.role(row) != Role::Workspace;
        (0..self.table.rows.len()).filter(is_of_them).collect()
    }

    pub fn all_where(&self, holds: impl Fn(usize) -> bool) -> impl Iterator<Item = usize> {
        (0..self.table.rows.len()).filter(move |&row| holds(row))
    }

    pub fn rows_of(&self, steps: Range<usize>) -> Range<usize> {
        self.table.first_from(steps.start)..self.table.first_from(steps.end)
    }

    pub fn current_pass(&self) -> Option<&'a Pass> {
        Some(&self.job.passes[self.pass?])
    }

    pub fn pass_sizes(&self) -> Option<&PassSizes> {
        self.pass_sizes.get_or_init(|| PassSizes::of(self)).as_ref()
    }

    /// The step at which a model is next built, after a row and the passes that follow it.
    pub fn next_build(&self, row: usize) -> Option<usize> {
        let builds = self.builds.get_or_init(|| {
            let mut loads: Vec<usize> = self.all_where(|row| self.place(row) == JobPlace::Loading).collect();
            loads.dedup_by_key(|row| self.pass_of(*row));
            loads
        });
        builds.get(builds.partition_point(|&build| build <= row)).map(|&build| self.row(build).start())
    }

    /// The index of the pass that made a row.
    pub fn pass_of(&self, row: usize) -> Option<usize> {
        self.job.pass_at(self.row(row).born.step()?)
    }

    /// The same, if that is not the current one.
    pub fn earlier_pass_of(&self, row: usize) -> Option<usize> {
        self.pass_of(row).filter(|&pass| Some(pass) != self.pass)
    }

    /// Whether the job has trained between the first of these rows and the last.
    pub fn span_training(&self, rows: &[usize]) -> bool {
        let ends = [rows.first(), rows.last()].map(|row| self.pass_of(*row?));
        matches!(ends, [Some(first), Some(last)] if self.job.passes[first..last].iter().any(|pass| pass.has_backward))
    }

    /// Whether what their stacks keep outlasts the optimizer's steps, and has never been let go. An inner loop's ends with
    /// its step, and a bounded buffer lets go of its oldest.
    pub fn piles_up_through_training(&self, rows: &[usize]) -> bool {
        let passes = &self.job.passes;
        let last_pass = passes.last().map_or(0, |pass| pass.start);
        let was_let_go = |row: usize| {
            let third_pass = self.pass_of(row).and_then(|pass| passes.get(pass + 2));
            third_pass.zip(self.row(row).end()).is_some_and(|(pass, end)| pass.start < end && end < last_pass)
        };
        !self.of_same_stacks(rows).into_iter().any(was_let_go)
            && self.search.and_then(|search| search.step).is_none_or(|steps| steps >= 2)
    }

    /// The edit that frees it when its pass ends.
    pub fn free_with_pass(&self, row: usize) -> Option<(usize, RowEdit)> {
        Some((row, RowEdit::FreeBefore(self.job.passes[self.pass_of(row)?].end)))
    }

    /// What the nearest search found of this very allocation.
    pub fn sighting(&self, row: usize) -> Option<Sighting<'a>> {
        self.job.found.near(self.row(row).buffer, self.row(row).born, self.step)
    }

    /// The same, or else what a search found of one with its stack and size.
    pub fn sighting_or_like(&self, row: usize) -> Option<Sighting<'a>> {
        self.sighting(row).or_else(|| self.job.found.like(self.row(row).stack, self.row(row).size))
    }

    /// How it is held now. Where a search saw this moment, what that did not find is not guessed at.
    pub fn holding(&self, row: usize) -> Option<Sighting<'a>> {
        if self.search.is_some() {
            return self.sighting(row);
        }
        let is_left_over = self.earlier_pass_of(row).is_some_and(|pass| self.job.passes[pass].has_backward);
        let lasting = is_left_over.then(|| self.job.found.like_lasting(self.row(row).stack, self.row(row).size));
        lasting.flatten().or_else(|| self.sighting_or_like(row))
    }

    /// An older PyTorch does not show what a graph has saved, so no search finds a holder for that.
    pub fn may_be_in_hidden_graph(&self, row: usize) -> bool {
        self.sighting(row).is_none_or(|seen| seen.holder.kind == HolderKind::Unnamed)
    }

    /// Whether `record` saw that autograd was off.
    pub fn is_grad_off(&self) -> bool {
        self.workload.fails_with_grad_off(self.step)
    }

    /// Whether any frame of a stack is in a file whose path has this text.
    pub fn passes_through(&self, stack: StackId, text: &str) -> bool {
        let stacks = &self.workload.stacks;
        stacks.frames(stack).any(|frame| stacks.line(frame.line).path_has(text))
    }
}
