//! Changes to a program's requests: which allocations a query picks, and what an edit does to them.
//!
//! An edited workload has one step for each step of the original. So the two run side by side, an event has the same number
//! in both, and every allocation keeps its stack and its role.

mod factor;
mod matcher;
mod query;

use std::cell::LazyCell;
use std::fmt;
use std::sync::Arc;

pub use factor::Factor;
pub use matcher::{Candidate, QueryMatcher};
pub use query::{Query, QueryTerm};

use crate::base::{shorten, unknown};
use crate::job::Job;
use crate::workload::{AppliedEdit, EditedTable, RowEdit, Workload};

#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    Matching(EditAction, Query),
    /// Rows of the original's table, as a cause's fix or the user picked them. No query spells it.
    Rows {
        name: String,
        /// How to write it in the program.
        advice: Option<String>,
        rows: Arc<[(usize, RowEdit)]>,
    },
    EmptyCacheBefore(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EditAction {
    Drop,
    Scale(Factor),
    Release,
    Pool,
    EmptyCache,
    /// Only before the first match of each iteration.
    EmptyCacheOnce,
}

#[derive(Debug, thiserror::Error)]
#[error("no allocation matches `{0}`")]
pub struct NoMatch(pub Query);

impl EditAction {
    pub const VERBS: [&str; 6] = ["drop", "scale", "release", "pool", "empty-cache", "empty-cache-once"];

    /// From the one that asks least of the program. The first three leave what it computes as it is.
    pub const TO_TRY: [Self; 6] =
        [Self::Pool, Self::EmptyCacheOnce, Self::EmptyCache, Self::Release, Self::Scale(Factor::HALF), Self::Drop];
}

impl Edit {
    /// Whether the text starts as an edit does.
    pub fn looks_like(text: &str) -> bool {
        text.split_whitespace().next().is_some_and(|word| EditAction::VERBS.contains(&&*verb(word)))
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let (word, rest) = first_word(text);
        let (action, query) = match &*verb(word) {
            "drop" => (EditAction::Drop, rest),
            "release" => (EditAction::Release, rest),
            "pool" => (EditAction::Pool, rest),
            "empty-cache" => (EditAction::EmptyCache, rest),
            "empty-cache-once" => (EditAction::EmptyCacheOnce, rest),
            "scale" => {
                let (factor, query) = first_word(rest);
                (EditAction::Scale(Factor::parse(factor)?), query)
            }
            _ => return Err(unknown("edit", word, &EditAction::VERBS)),
        };
        if query.is_empty() {
            return Err(format!("say which allocations, as in `{action} train.py:12` or `{action} role:activations`"));
        }
        Ok(Self::Matching(action, Query::parse(query)?))
    }

    /// Whether `--edit` takes its text.
    pub fn can_be_typed(&self) -> bool {
        matches!(self, Self::Matching(..))
    }
}

fn verb(word: &str) -> String {
    word.to_lowercase().replace('_', "-")
}

fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim();
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim()))
}

impl fmt::Display for EditAction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Drop => f.write_str("drop"),
            Self::Scale(factor) => write!(f, "scale {factor}"),
            Self::Release => f.write_str("release"),
            Self::Pool => f.write_str("pool"),
            Self::EmptyCache => f.write_str("empty-cache"),
            Self::EmptyCacheOnce => f.write_str("empty-cache-once"),
        }
    }
}

impl fmt::Display for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Matching(action, query) => write!(f, "{action} {query}"),
            Self::Rows { name, .. } => f.write_str(&shorten(name, 100)),
            Self::EmptyCacheBefore(step) => write!(f, "empty the cache after event {step}"),
        }
    }
}

/// Each edit sees the sizes, pools and lifetimes that those before it have left.
pub fn apply(original: &Arc<Workload>, edits: &[Edit]) -> Result<Workload, NoMatch> {
    let _span = tracing::debug_span!("edit").entered();
    let job = LazyCell::new(|| Job::of(original));
    let mut table = EditedTable::of(original);
    let mut applied = Vec::new();
    for edit in edits {
        let allocations = match edit {
            Edit::Matching(action, query) => {
                let unknown = Job::default();
                let goes_by_iterations = matches!(action, EditAction::Release | EditAction::EmptyCacheOnce);
                let job = if query.needs_job() || goes_by_iterations { &*job } else { &unknown };
                let mut rows = matching_rows(&table, query, original, job);
                if rows.is_empty() {
                    return Err(NoMatch(query.clone()));
                }
                if *action == EditAction::EmptyCacheOnce {
                    let iteration = |row: usize| job.phase_at(table.row(row).born.step()?)?.iteration;
                    rows.retain(|&row| iteration(row).is_some());
                    rows.dedup_by_key(|&mut row| iteration(row));
                }
                change(&mut table, &rows, *action, job);
                rows.len()
            }
            Edit::Rows { rows, .. } => {
                for &(row, edit) in rows.iter() {
                    table.edit(row, edit);
                }
                rows.len()
            }
            Edit::EmptyCacheBefore(step) => {
                table.empty_cache_before(*step);
                0
            }
        };
        applied.push(AppliedEdit { edit: edit.to_string(), allocations });
    }
    Ok(table.into_workload(applied))
}

fn matching_rows(table: &EditedTable, query: &Query, workload: &Workload, job: &Job) -> Vec<usize> {
    let matcher = QueryMatcher::new(query, workload);
    let end = workload.steps.len();
    let matching = table.rows().filter(|(_, row)| matcher.matches(&Candidate::of_row(row, end), workload, job));
    matching.map(|(index, _)| index).collect()
}

fn change(table: &mut EditedTable, rows: &[usize], action: EditAction, job: &Job) {
    match action {
        EditAction::Drop => rows.iter().for_each(|&row| table.edit(row, RowEdit::Drop)),
        EditAction::Scale(factor) => rows.iter().for_each(|&row| table.resize(row, factor.times(table.row(row).size))),
        EditAction::Release => release(table, rows, &job.iteration_starts()),
        EditAction::Pool => table.move_to_new_pool(rows),
        EditAction::EmptyCache | EditAction::EmptyCacheOnce => {
            rows.iter().for_each(|&row| table.empty_cache_before(table.row(row).start()))
        }
    }
}

/// Set-up ends where the first iteration starts. The last iteration ends with the trace, so what it makes is left as it is.
fn release(table: &mut EditedTable, rows: &[usize], iteration_starts: &[usize]) {
    let own_starts: Vec<usize> = rows.iter().filter_map(|&row| table.row(row).born.step()).collect();
    let deadlines = if iteration_starts.is_empty() { &own_starts } else { iteration_starts };
    for &row in rows {
        let made = table.row(row).start();
        let is_older = table.row(row).born.step().is_none();
        let next = deadlines.partition_point(|&step| step < made || step == made && !is_older);
        if let Some(&step) = deadlines.get(next) {
            table.edit(row, RowEdit::FreeBefore(step));
        }
    }
}

#[cfg(test)]
mod tests;
