//! A job's requests at any value of a knob, from its runs at two.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ops::Range;

use super::Job;
use super::matching::{self, Item, Mismatch, StackNumbers};
use crate::workload::{Action, BufferId, Capacity, Circumstance, Names, Pool, Request, Step, Workload};

/// A longer run is tried by repeating an iteration up to this many times, and within this many steps.
const MOST_REPEATS: usize = 30;
const MOST_REPEATED_STEPS: usize = 300_000;

pub struct Recorded<'a> {
    pub value: u64,
    pub workload: &'a Workload,
}

/// How a size follows the knob: a polynomial through both recorded sizes.
#[derive(Clone, Copy, Debug)]
struct Law {
    fixed: f64,
    linear: f64,
    square: f64,
    /// Whether it was seen to follow a power of the knob. If not, it is a guess.
    is_sure: bool,
}

impl Law {
    fn constant(size: u64, is_sure: bool) -> Self {
        Self { fixed: size as f64, linear: 0.0, square: 0.0, is_sure }
    }

    fn through([low, high]: [f64; 2], small: u64, large: u64) -> Self {
        let power = matching::power(small, large, high / low);
        let (small, large) = (small as f64, large as f64);
        if power == Some(2) {
            let square = (large / high - small / low) / (high - low);
            return Self { fixed: 0.0, linear: large / high - square * high, square, is_sure: true };
        }
        // What shrinks as the knob grows is noise, and is taken at its largest.
        let linear = ((large - small) / (high - low)).max(0.0);
        Self { fixed: large.max(small) - linear * high, linear, square: 0.0, is_sure: power.is_some() }
    }

    fn at(self, value: u64) -> u64 {
        let value = value as f64;
        ((self.fixed + value * (self.linear + value * self.square)).round() as u64).clamp(1, Capacity::MOST >> 10)
    }

    fn grows(self) -> bool {
        self.linear > 0.0 || self.square > 0.0
    }
}

/// One thing that the program does. A block is known by the index of its request.
#[derive(Clone, Copy)]
enum Deed {
    Alloc(usize),
    Free(usize),
    EmptyCache,
    DeletePool(Pool),
}

/// What is live at a peak.
#[derive(Clone, Copy, Debug, Default)]
pub struct Parts {
    pub fixed: u64,
    pub growing: u64,
    /// Of both, the bytes whose size at this value is a guess.
    pub guessed: u64,
}

impl Parts {
    pub fn total(self) -> u64 {
        self.fixed.saturating_add(self.growing)
    }
}

pub struct Scaling {
    /// The larger run's.
    requests: Vec<Request>,
    laws: Vec<Law>,
    opening: Vec<Step>,
    deeds: Vec<Deed>,
    /// The deeds of the last iteration that has another after it, if that is not the first.
    steady: Option<Range<usize>>,
}

impl Scaling {
    /// `job` is the larger run's.
    pub fn new(small: &Recorded, large: &Recorded, job: &Job) -> Result<Self, Mismatch> {
        let mut scaling = Self::template(large.workload, job);
        let others = Self::template(small.workload, &Job::default()).requests;
        let mut numbers = StackNumbers::default();
        let mut items = |requests: &[Request], workload: &Workload| -> Vec<Item> {
            let numbers = numbers.of(&workload.stacks);
            requests.iter().map(|request| Item { stack: numbers[request.stack.index()], size: request.size }).collect()
        };
        let (low, high) = (items(&others, small.workload), items(&scaling.requests, large.workload));
        let values = [small.value as f64, large.value as f64];
        let pairs = matching::pair(&low, &high, values[1] / values[0]);
        check_kinship(&low, &high, &pairs, &scaling.requests, large.workload)?;

        let laws: Vec<Option<Law>> = high
            .iter()
            .zip(&pairs)
            .map(|(item, pair)| pair.map(|pair| Law::through(values, low[pair].size, item.size)))
            .collect();
        scaling.laws = fill_in(&high, &laws, small.value == 1);
        Ok(scaling)
    }

    fn template(workload: &Workload, job: &Job) -> Self {
        let mut requests: Vec<Request> = workload.evidence.older_requests().map(|(request, _)| request).collect();
        let mut deeds: Vec<Deed> = (0..requests.len()).map(Deed::Alloc).collect();
        let mut held = vec![None; workload.buffers.end()];
        for (index, request) in requests.iter().enumerate() {
            held[request.buffer.index()] = Some(index);
        }
        let starts = job.iteration_starts();
        let mut marks = Vec::new();
        for (step, record) in
            workload.steps.iter().enumerate().filter_map(|(index, step)| Some((index, step.record()?)))
        {
            if starts.binary_search(&step).is_ok() {
                marks.push(deeds.len());
            }
            match (record.action, record.buffer, record.circumstance) {
                (Action::Alloc, Some(buffer), _) => {
                    deeds.extend(held[buffer.index()].replace(requests.len()).map(Deed::Free));
                    deeds.push(Deed::Alloc(requests.len()));
                    requests.push(record.request());
                }
                (Action::FreeCompleted, Some(buffer), _) => deeds.extend(held[buffer.index()].take().map(Deed::Free)),
                (.., Circumstance::PoolDeleted) => deeds.push(Deed::DeletePool(record.pool)),
                (.., Circumstance::EmptyCache) => deeds.push(Deed::EmptyCache),
                _ => {}
            }
        }
        let pools = workload.evidence.pools().into_iter().flat_map(|pools| &pools.rules);
        let opening = pools.map(|(&pool, &rules)| Step::CreatePool(pool, rules)).collect();
        let steady = if let [_, .., start, end] = marks[..] { Some(start..end) } else { None };
        Self { requests, laws: Vec::new(), opening, deeds, steady }
    }

    /// What is live where the most is.
    pub fn peak(&self, value: u64) -> Parts {
        let (mut now, mut peak) = (Parts::default(), Parts::default());
        for &deed in &self.deeds {
            let (Deed::Alloc(index) | Deed::Free(index)) = deed else { continue };
            let law = self.laws[index];
            let change = if matches!(deed, Deed::Alloc(_)) { u64::saturating_add } else { u64::saturating_sub };
            let part = if law.grows() { &mut now.growing } else { &mut now.fixed };
            *part = change(*part, law.at(value));
            if !law.is_sure {
                now.guessed = change(now.guessed, law.at(value));
            }
            if now.total() > peak.total() {
                peak = now;
            }
        }
        peak
    }

    /// About how many steps [`Self::at`] has.
    pub fn steps(&self) -> usize {
        self.deeds.len()
    }

    /// The recorded iterations.
    pub fn at(&self, value: u64) -> Workload {
        let mut writer = Writer::new(self, value);
        writer.write(&self.deeds);
        writer.finish()
    }

    /// How many iterations [`Self::prolonged`] adds.
    pub fn repeats(&self) -> usize {
        self.steady.as_ref().map_or(0, |steady| (MOST_REPEATED_STEPS / steady.len().max(1)).min(MOST_REPEATS))
    }

    /// The same, with a steady iteration repeated. A cache goes on shifting for a while, and can fail late.
    pub fn prolonged(&self, value: u64) -> Workload {
        let Some(steady) = self.steady.clone() else { return self.at(value) };
        let round = &self.deeds[steady.clone()];
        let handed_on = self.handed_on(round);
        let mut writer = Writer::new(self, value);
        writer.write(&self.deeds[..steady.end]);
        for _ in 0..self.repeats() {
            for &(left, found) in &handed_on {
                writer.slots[found] = writer.slots[left].take();
            }
            writer.write(round);
        }
        writer.write(&self.deeds[steady.end..]);
        writer.finish()
    }

    /// Pairs each block that an iteration leaves behind with the one of the same stack that it found, and freed.
    fn handed_on(&self, round: &[Deed]) -> Vec<(usize, usize)> {
        let (mut made, mut freed) = (Vec::new(), Vec::new());
        for &deed in round {
            match deed {
                Deed::Alloc(index) => made.push(index),
                Deed::Free(index) => freed.push(index),
                Deed::EmptyCache | Deed::DeletePool(_) => {}
            }
        }
        freed.sort();
        let mut found = HashMap::<_, VecDeque<usize>>::new();
        for &index in freed.iter().filter(|index| made.binary_search(index).is_err()) {
            found.entry(self.requests[index].stack).or_default().push_back(index);
        }
        made.retain(|index| freed.binary_search(index).is_err());
        made.into_iter()
            .filter_map(|left| Some((left, found.get_mut(&self.requests[left].stack)?.pop_front()?)))
            .collect()
    }
}

/// A request with no counterpart borrows the law of another of its size, or else stays as it is.
fn fill_in(items: &[Item], laws: &[Option<Law>], is_from_one: bool) -> Vec<Law> {
    let mut by_size = HashMap::new();
    let mut steady = HashSet::new();
    for (item, law) in items.iter().zip(laws) {
        match *law {
            Some(law) if law.is_sure && law.grows() => _ = by_size.insert(item.size, law),
            Some(law) if law.is_sure => _ = steady.insert((item.stack, item.size)),
            _ => {}
        }
    }
    let guess = |item: &Item| match by_size.get(&item.size) {
        // A batch of one does without some copies. But more of a line's steady requests are a loop over the samples.
        Some(&law) => Law { is_sure: is_from_one && !steady.contains(&(item.stack, item.size)), ..law },
        None => Law::constant(item.size, false),
    };
    items.iter().zip(laws).map(|(item, law)| law.unwrap_or_else(|| guess(item))).collect()
}

/// Fails unless most requests have a counterpart, and some of them grow.
fn check_kinship(
    low: &[Item],
    high: &[Item],
    pairs: &[Option<usize>],
    requests: &[Request],
    workload: &Workload,
) -> Result<(), Mismatch> {
    // Requests with no stack all look alike, so they count only in a file that has no others.
    let is_telling =
        |index: &usize| workload.stacks.is_empty() || workload.stacks.blame(requests[*index].stack).is_some();
    let stacks_of_low: HashSet<usize> = low.iter().map(|item| item.stack).collect();
    let telling = (0..high.len()).filter(is_telling).count();
    let shared = (0..high.len()).filter(is_telling).filter(|&index| stacks_of_low.contains(&high[index].stack)).count();
    if shared * 2 <= telling {
        return Err(Mismatch::Unrelated(100 * shared / telling.max(1)));
    }
    let (mut grown, mut shrunk) = (0u128, 0u128);
    for (item, pair) in high.iter().zip(pairs) {
        let before = pair.map_or(item.size, |pair| low[pair].size);
        grown += u128::from(item.size.saturating_sub(before));
        shrunk += u128::from(before.saturating_sub(item.size));
    }
    match (grown, shrunk) {
        (0, 0) => Err(Mismatch::NothingGrows),
        _ if shrunk > grown => Err(Mismatch::Reversed),
        _ => Ok(()),
    }
}

/// Turns deeds into steps, and uses each buffer again once it is free.
struct Writer<'a> {
    scaling: &'a Scaling,
    value: u64,
    steps: Vec<Step>,
    /// By request, the buffer that it has now.
    slots: Vec<Option<BufferId>>,
    spare: Vec<BufferId>,
    count: usize,
}

impl<'a> Writer<'a> {
    fn new(scaling: &'a Scaling, value: u64) -> Self {
        let slots = vec![None; scaling.requests.len()];
        Self { scaling, value, steps: scaling.opening.clone(), slots, spare: Vec::new(), count: 0 }
    }

    fn write(&mut self, deeds: &[Deed]) {
        for &deed in deeds {
            match deed {
                // A repeated iteration does not make again what it made once and kept.
                Deed::Alloc(index) if self.slots[index].is_some() => {}
                Deed::Alloc(index) => {
                    let buffer = self.spare.pop().unwrap_or(BufferId::new(self.count));
                    self.count = self.count.max(buffer.index() + 1);
                    self.slots[index] = Some(buffer);
                    let Request { stream, pool, .. } = self.scaling.requests[index];
                    let size = self.scaling.laws[index].at(self.value);
                    self.steps.push(Step::Alloc(Request { stream, pool, ..Request::new(buffer, size) }));
                }
                Deed::Free(index) => {
                    if let Some(buffer) = self.slots[index].take() {
                        self.spare.push(buffer);
                        self.steps.push(Step::Free(buffer));
                    }
                }
                Deed::EmptyCache => self.steps.push(Step::EmptyCache),
                Deed::DeletePool(pool) => self.steps.push(Step::DeletePool(pool)),
            }
        }
    }

    fn finish(mut self) -> Workload {
        self.steps.push(Step::Commit);
        Workload { steps: self.steps, buffers: Names::after_unnamed(self.count), ..Workload::default() }
    }
}
