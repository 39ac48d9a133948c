//! Decides what to try next, on one thread at first and on all of them once a problem proves hard.
//!
//! Work always goes to the part that reaches highest. A problem that one thread settles gets the same plan every time.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{Builder, Scope};
use std::time::Duration;

use super::deadline::Deadline;
use super::first_fit::{self, USUAL_ORDERS};
use super::part::{Division, Part};
use super::search::{AttemptOutcome, ExactSearch};
use super::{PlanGoal, sweep};
use crate::base::Bytes;

/// A problem is hard once it has taken this long.
const HARD_AFTER: Duration = Duration::from_millis(500);
/// The dead ends that the shortest attempt may meet.
const MIN_FAILURES: u64 = 100;
/// A larger part gets no exact search.
const MAX_SEARCHED: usize = 5000;
/// Nor does one where a single pass of it would take more steps than this, which is about a second.
const MAX_PASS_STEPS: u64 = 5_000_000_000;
/// First fit takes about as long for each buffer as this many of those steps.
const STEPS_PER_FIT: u64 = 4000;
/// The search goes one call deeper for each buffer.
const STACK_BYTES: usize = 64 << 20;

pub struct PartOffsets {
    /// For each part.
    pub offsets: Vec<Vec<u64>>,
    /// No packing of the whole is lower.
    pub floor: u64,
}

/// What first fit made of an order.
struct FirstFitResult {
    order: Vec<usize>,
    offsets: Vec<u64>,
    top: u64,
}

/// The best that is known for a part.
struct PartBest {
    offsets: Vec<u64>,
    top: u64,
    fitted: Option<Arc<FirstFitResult>>,
    turns: u64,
}

struct SharedBests {
    by_part: Vec<PartBest>,
    /// The top and the index of each part.
    by_top: BTreeSet<(u64, usize)>,
    floor: u64,
}

/// One go at a part.
struct PartAttempt {
    part: usize,
    /// How many the part has had.
    number: u64,
    top: u64,
    /// There is no gain in a top below this.
    wanted: u64,
    /// Whether there is none in a top above it either.
    is_all_or_nothing: bool,
    fitted: Option<Arc<FirstFitResult>>,
}

struct WorkerPool<'a> {
    parts: &'a [Part],
    goal: PlanGoal,
    deadline: &'a Deadline<'a>,
    bests: Mutex<SharedBests>,
}

pub fn pack(division: &Division, goal: PlanGoal, deadline: &Deadline) -> PartOffsets {
    let mut bests = SharedBests { by_part: Vec::new(), by_top: BTreeSet::new(), floor: division.fixed_top };
    for (index, part) in division.parts.iter().enumerate() {
        let offsets = first_packing(part, deadline);
        let top = part.base + part.height(&offsets);
        bests.by_part.push(PartBest { offsets, top, fitted: None, turns: 0 });
        bests.by_top.insert((top, index));
        bests.floor = bests.floor.max(part.base + part.least_height);
    }
    let workers = WorkerPool { parts: &division.parts, goal, deadline, bests: Mutex::new(bests) };
    std::thread::scope(|scope| workers.spawn(scope, goal.threads.saturating_sub(1)));
    let bests = workers.bests.into_inner().expect("no holder of the lock panics");
    PartOffsets { offsets: bests.by_part.into_iter().map(|best| best.offsets).collect(), floor: bests.floor }
}

/// The sweep's, or for a chain a lower one.
fn first_packing(part: &Part, deadline: &Deadline) -> Vec<u64> {
    let mut best = sweep::pack(part);
    if part.height(&best) == part.least_height {
        return best;
    }
    for order in first_fit::chain_orders(part) {
        let Some(offsets) = first_fit::pack(part, &order, deadline) else { break };
        if part.height(&offsets) < part.height(&best) {
            best = offsets;
        }
        if part.height(&best) == part.least_height {
            break;
        }
    }
    best
}

/// 1, 1, 2, 1, 1, 2, 4, 1 and so on. Each length of attempt gets the same time in all, so none has to be guessed (Luby, 1993).
fn luby(mut number: u64) -> u64 {
    number += 1;
    while !(number + 1).is_power_of_two() {
        number -= (1 << number.ilog2()) - 1;
    }
    number.div_ceil(2)
}

/// How many turns of first fit come before the search, which is about what one pass of that costs. Nothing, if it never comes.
fn turns_before_search(part: &Part) -> Option<u64> {
    let node_steps: u64 = part.items.iter().map(|item| u64::from(item.width())).sum();
    let is_small = part.items.len() <= MAX_SEARCHED && node_steps * part.items.len() as u64 <= MAX_PASS_STEPS;
    is_small.then_some(USUAL_ORDERS as u64 + node_steps / STEPS_PER_FIT)
}

impl<'a> WorkerPool<'a> {
    fn bests(&self) -> MutexGuard<'_, SharedBests> {
        self.bests.lock().expect("no holder of the lock panics")
    }

    /// Starts a thread, which in time starts `helpers` more.
    fn spawn<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>, mut helpers: usize) {
        let work = move || {
            let mut search = None;
            while let Some(turn) = self.next_turn() {
                if helpers > 0 && self.deadline.started.elapsed() > HARD_AFTER {
                    for _ in 0..std::mem::take(&mut helpers) {
                        self.spawn(scope, 0);
                    }
                }
                self.take(&turn, &mut search);
            }
            self.deadline.is_solved.store(true, Relaxed);
        };
        // With fewer threads, or none, the best so far still stands.
        if let Err(error) = Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work) {
            tracing::warn!(%error, "no thread for the search");
        }
    }

    fn next_turn(&self) -> Option<PartAttempt> {
        let mut bests = self.bests();
        let &(top, part) = bests.by_top.last()?;
        // Once the capacity is known to be too small, the question is what would do.
        let capacity = self.goal.capacity.filter(|&capacity| capacity >= bests.floor);
        let wanted = capacity.unwrap_or(bests.floor);
        if top <= wanted || self.deadline.is_due() {
            return None;
        }
        let best_so_far = &mut bests.by_part[part];
        let number = best_so_far.turns;
        best_so_far.turns += 1;
        if number.is_multiple_of(16) || number < 16 {
            self.deadline.progress.remark(format!("best {}, aiming for {}", Bytes(top), Bytes(wanted)));
        }
        Some(PartAttempt {
            part,
            number,
            top,
            wanted,
            is_all_or_nothing: capacity.is_some(),
            fitted: best_so_far.fitted.clone(),
        })
    }

    /// `kept` is this thread's last search, with its part. It remembers where that is tight.
    fn take(&self, turn: &PartAttempt, kept: &mut Option<(usize, ExactSearch<'a>)>) {
        let part = &self.parts[turn.part];
        let mut random = fastrand::Rng::with_seed(turn.number);
        let Some(attempt) = turns_before_search(part).and_then(|before| turn.number.checked_sub(before)) else {
            return self.fit(turn, &mut random);
        };
        kept.take_if(|(index, _)| *index != turn.part);
        let (_, search) = kept.get_or_insert_with(|| (turn.part, ExactSearch::new(part, self.deadline)));
        // The aim takes turns: the least that can be, a little better than the best so far, and somewhere between.
        let period = if turn.is_all_or_nothing { 8 } else { 3 };
        let aim = match attempt % period {
            phase if phase == period - 1 => random.u64(turn.wanted..turn.top),
            1 if !turn.is_all_or_nothing => turn.top - 1,
            _ => turn.wanted,
        };
        let height = (aim - part.base) / part.grain * part.grain;
        let length = luby(if turn.is_all_or_nothing { attempt } else { attempt / period });
        match search.attempt(height, MIN_FAILURES * length, &mut random) {
            AttemptOutcome::Packed(offsets) => self.offer(turn.part, offsets),
            AttemptOutcome::Impossible => {
                let mut bests = self.bests();
                bests.floor = bests.floor.max(part.base + height + part.grain);
            }
            AttemptOutcome::GaveUp if attempt % 4 == 3 => self.fit(turn, &mut random),
            AttemptOutcome::GaveUp => {}
        }
    }

    fn fit(&self, turn: &PartAttempt, random: &mut fastrand::Rng) {
        let part = &self.parts[turn.part];
        let order = match &turn.fitted {
            Some(best) if turn.number >= USUAL_ORDERS as u64 => {
                let height = random.u64(turn.wanted.min(best.top - 1)..best.top).saturating_sub(part.base);
                first_fit::hastened(part, &best.order, &best.offsets, height, random)
            }
            _ => first_fit::usual_order(part, turn.number as usize),
        };
        let Some(offsets) = first_fit::pack(part, &order, self.deadline) else { return };
        let top = part.base + part.height(&offsets);
        self.offer(turn.part, offsets.clone());
        let fitted = &mut self.bests().by_part[turn.part].fitted;
        if fitted.as_ref().is_none_or(|best| top <= best.top) {
            *fitted = Some(Arc::new(FirstFitResult { order, offsets, top }));
        }
    }

    fn offer(&self, index: usize, offsets: Vec<u64>) {
        let top = self.parts[index].base + self.parts[index].height(&offsets);
        let mut bests = self.bests();
        let old = bests.by_part[index].top;
        if top < old {
            bests.by_top.remove(&(old, index));
            bests.by_top.insert((top, index));
            bests.by_part[index].top = top;
            bests.by_part[index].offsets = offsets;
        }
    }
}
