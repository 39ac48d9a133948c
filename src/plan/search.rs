//! The exact search: does a part fit under a height?
//!
//! If any packing does, so does one in which each buffer rests on another or on the ground. So the search builds from the
//! bottom up. At the lowest open level it takes a buffer that could rest there, and either puts it there or **bars** it from
//! there. A barred buffer must wait for another to be put under it.
//!
//! Bounds by section, dominance, and solving the two sides of a gap in time apart are from Moffitt's "MiniMalloc" (ASPLOS 2023).
//! To those it adds a bound at every level of a section, a bound for barred buffers, and short restarts that go first to the
//! sections where earlier ones failed.

use std::cmp::Reverse;
use std::ops::Range;

use super::deadline::Deadline;
use super::first_fit::aligned;
use super::part::{Part, PartBuffer};

/// What a section's weight keeps from one attempt to the next.
const MEMORY: f32 = 0.8;
/// How far chance moves a buffer in the ranking, whose unit is a factor of e in width.
const NOISE: f32 = 0.3;
const NO_BAR: u64 = u64::MAX;

pub enum AttemptOutcome {
    Packed(Vec<u64>),
    /// It is proven that nothing fits under the height.
    Impossible,
    GaveUp,
}

#[derive(Clone, Copy, PartialEq)]
enum SearchEnd {
    Solved,
    Failed,
    GaveUp,
}

/// Where a buffer stands.
#[derive(Clone, Copy)]
struct Support {
    /// The lowest offset above all placed buffers that it meets. Once it is placed, its offset.
    rest: u64,
    /// An offset at which it is known to be in no packing.
    bar: u64,
}

impl Support {
    fn is_barred(self) -> bool {
        self.rest == self.bar
    }
}

pub struct ExactSearch<'a> {
    part: &'a Part,
    items: &'a [PartBuffer],
    deadline: &'a Deadline<'a>,
    /// For each buffer, the load of its fullest section as a share of the fullest of all.
    tightness: Vec<f32>,
    /// For each section, how often it has overflowed of late.
    weights: Vec<f32>,

    // Of one attempt.
    height: u64,
    /// Whether the buffer on top can save its padding, so that what lies there matters.
    has_ragged_top: bool,
    failures_left: u64,
    ranks: Vec<f32>,
    footings: Vec<Support>,
    /// Earlier footings, to go back to.
    hashes: Vec<(usize, Support)>,
    nodes: u64,

    // Of one node.
    /// For each buffer, the lowest offset that it can get.
    lows: Vec<u64>,
    by_low: Vec<usize>,
    barred: Vec<usize>,
    /// For each section, how high its unplaced buffers can start.
    rooms: Vec<i64>,
    /// For each section, how many more buffers can go at the lowest level than in the one before.
    arrivals: Vec<i32>,
}

impl<'a> ExactSearch<'a> {
    pub fn new(part: &'a Part, deadline: &'a Deadline<'a>) -> Self {
        let items = &part.items[..];
        let sections = part.loads.len();
        let fullest = |range: Range<usize>| part.loads[range].iter().copied().max().unwrap_or(1) as f32;
        let peak = fullest(0..sections);
        Self {
            part,
            items,
            deadline,
            tightness: items.iter().map(|item| fullest(item.sections()) / peak).collect(),
            weights: vec![0.0; sections],
            height: 0,
            has_ragged_top: false,
            failures_left: 0,
            ranks: vec![0.0; items.len()],
            footings: Vec::new(),
            hashes: Vec::new(),
            nodes: 0,
            lows: vec![0; items.len()],
            by_low: Vec::new(),
            barred: Vec::new(),
            rooms: vec![0; sections],
            arrivals: vec![0; sections + 1],
        }
    }

    /// Gives up after this many dead ends.
    pub fn attempt(&mut self, height: u64, failures: u64, random: &mut fastrand::Rng) -> AttemptOutcome {
        if self.items.iter().any(|item| item.size > height) {
            return AttemptOutcome::Impossible;
        }
        self.height = height;
        self.has_ragged_top = self.items.iter().any(|item| self.ceiling(item) > height);
        self.failures_left = failures;
        self.footings = vec![Support { rest: 0, bar: NO_BAR }; self.items.len()];
        self.hashes.clear();
        for weight in &mut self.weights {
            *weight *= MEMORY;
        }
        self.rank_anew(random);
        match self.solve_apart(&mut (0..self.items.len()).collect::<Vec<_>>()) {
            SearchEnd::Solved => AttemptOutcome::Packed(self.footings.iter().map(|support| support.rest).collect()),
            SearchEnd::Failed => AttemptOutcome::Impossible,
            SearchEnd::GaveUp => AttemptOutcome::GaveUp,
        }
    }

    /// Long lives go low. No one way to weigh size and tightness against that suits every problem, so they take turns.
    fn rank_anew(&mut self, random: &mut fastrand::Rng) {
        let [for_size, for_tightness] = [[0.05, 0.0], [1.0, 0.0], [0.0, 30.0]][random.usize(..3)];
        for (index, item) in self.items.iter().enumerate() {
            self.ranks[index] = (item.width() as f32).ln()
                + for_size * (item.size as f32).ln()
                + for_tightness * self.tightness[index]
                + NOISE * random.f32();
        }
    }

    /// How high a buffer's stride can reach. Its padding may stick out above the height.
    fn ceiling(&self, item: &PartBuffer) -> u64 {
        (self.height - item.size) / self.part.unit * self.part.unit + item.stride
    }

    /// `members` are unplaced, and in order of their first sections. Those on the two sides of a gap are solved apart, and
    /// the side that has failed most goes first.
    fn solve_apart(&mut self, members: &mut [usize]) -> SearchEnd {
        struct Group {
            members: Range<usize>,
            sections: Range<usize>,
        }
        let mut groups: Vec<Group> = Vec::new();
        for (place, &member) in members.iter().enumerate() {
            let sections = self.items[member].sections();
            match groups.last_mut() {
                Some(group) if sections.start < group.sections.end => {
                    group.members.end = place + 1;
                    group.sections.end = group.sections.end.max(sections.end);
                }
                _ => groups.push(Group { members: place..place + 1, sections }),
            }
        }
        if groups.len() > 1 {
            groups.sort_by_cached_key(|group| Reverse(self.weights[group.sections.clone()].iter().sum::<f32>() as u64));
        }
        for group in groups {
            let ending = self.solve(&mut members[group.members], group.sections);
            if ending != SearchEnd::Solved {
                return ending;
            }
        }
        SearchEnd::Solved
    }

    /// On a failure, the caller takes the footings back.
    fn solve(&mut self, members: &mut [usize], sections: Range<usize>) -> SearchEnd {
        loop {
            self.nodes += 1;
            if self.failures_left == 0 || self.nodes.is_multiple_of(64) && self.deadline.is_due() {
                return SearchEnd::GaveUp;
            }
            if !self.find_lows(members) || !self.has_room(members, sections.clone()) {
                self.failures_left -= 1;
                return SearchEnd::Failed;
            }
            let place = self.choose(members, sections.clone());
            let chosen = members[place];
            let mark = self.hashes.len();
            members[..=place].rotate_right(1);
            self.put(chosen, &members[1..]);
            let ending = self.solve_apart(&mut members[1..]);
            members[..=place].rotate_left(1);
            if ending != SearchEnd::Failed {
                return ending;
            }
            for (index, support) in self.hashes.drain(mark..).rev() {
                self.footings[index] = support;
            }
            self.bar(chosen, members);
        }
    }

    fn change(&mut self, index: usize, support: Support) {
        self.hashes.push((index, std::mem::replace(&mut self.footings[index], support)));
    }

    fn put(&mut self, chosen: usize, others: &[usize]) {
        let placed = self.items[chosen];
        let offset = self.footings[chosen].rest;
        let top = offset + placed.stride;
        for &other in others {
            let item = &self.items[other];
            let old = self.footings[other];
            if !item.meets(&placed) || old.rest >= top {
                continue;
            }
            // Two buffers with one span can change places. So one that is barred from under the other is barred from on it.
            let can_swap = item.sections() == placed.sections() && self.part.is_uniform && !self.has_ragged_top;
            let bar = if can_swap && old.bar == offset { top } else { old.bar };
            self.change(other, Support { rest: aligned(top, item.align), bar });
        }
    }

    /// What failed for one buffer would fail for its twins.
    fn bar(&mut self, failed: usize, members: &[usize]) {
        let model = self.items[failed];
        let rest = self.footings[failed].rest;
        for &member in members {
            let item = &self.items[member];
            if item.sections() == model.sections() && item.size == model.size && item.align == model.align {
                self.change(member, Support { rest, bar: rest });
            }
        }
    }

    /// A barred buffer can go no lower than the lowest top of those that it could rest on. Returns false at a dead end.
    fn find_lows(&mut self, members: &[usize]) -> bool {
        let Self { items, footings, lows, barred, .. } = self;
        barred.clear();
        for &member in members {
            lows[member] = footings[member].rest;
            if footings[member].is_barred() {
                barred.push(member);
            }
        }
        for &waiting in barred.iter() {
            let item = &items[waiting];
            let mut lowest_top = u64::MAX;
            let mut lowest_rest = u64::MAX;
            for &other in members.iter().take_while(|&&other| items[other].first < item.end) {
                if items[other].end > item.first && other != waiting {
                    lowest_rest = lowest_rest.min(footings[other].rest);
                    if !footings[other].is_barred() {
                        lowest_top = lowest_top.min(footings[other].rest + items[other].stride);
                    }
                }
            }
            // If it fits under all the others, any packing could have it where it is known not to be.
            if footings[waiting].rest + item.stride <= lowest_rest {
                return false;
            }
            lows[waiting] = lowest_top;
        }
        // It can also rest on another barred one. The lowest is final each time, as in a search for shortest paths.
        while let Some(place) = (0..barred.len()).min_by_key(|&place| lows[barred[place]]) {
            let lowest = barred.swap_remove(place);
            if lows[lowest] == u64::MAX {
                return false;
            }
            lows[lowest] = aligned(lows[lowest].max(footings[lowest].rest + 1), items[lowest].align);
            let top = lows[lowest] + items[lowest].stride;
            for &other in barred.iter().filter(|&&other| items[other].meets(&items[lowest])) {
                lows[other] = lows[other].min(top);
            }
        }
        true
    }

    /// In each section and for each level, the buffers that can go no lower must fit between it and the height.
    fn has_room(&mut self, members: &[usize], sections: Range<usize>) -> bool {
        let unit = self.part.unit;
        self.rooms[sections].fill((self.height / unit * unit) as i64);
        if self.has_ragged_top {
            for &member in members {
                let item = &self.items[member];
                let ceiling = self.ceiling(item);
                if self.lows[member] + item.stride > ceiling {
                    return false;
                }
                if ceiling > self.height {
                    self.rooms[item.sections()].fill(ceiling as i64);
                }
            }
        }
        self.by_low.clear();
        self.by_low.extend_from_slice(members);
        self.by_low.sort_unstable_by_key(|&member| Reverse(self.lows[member]));
        for &member in &self.by_low {
            let item = &self.items[member];
            let low = self.lows[member] as i64;
            // The signs are gathered with no branch, so that the loop works on several sections at once.
            let mut signs = 0;
            for room in &mut self.rooms[item.sections()] {
                *room -= item.stride as i64;
                signs |= *room - low;
            }
            if signs < 0 {
                let full = || item.sections().filter(|&section| self.rooms[section] < low);
                let share = 1.0 / full().count() as f32;
                for section in full() {
                    self.weights[section] += share;
                }
                return false;
            }
        }
        true
    }

    /// Of the sections that are open at the lowest level, takes the one with the fewest candidates for its weight. Returns the
    /// place among `members` of its best buffer.
    fn choose(&mut self, members: &[usize], sections: Range<usize>) -> usize {
        let level = self.lows[self.by_low[members.len() - 1]];
        self.arrivals[sections.start..=sections.end].fill(0);
        for &member in self.by_low.iter().rev().take_while(|&&member| self.lows[member] == level) {
            self.arrivals[self.items[member].first as usize] += 1;
            self.arrivals[self.items[member].end as usize] -= 1;
        }
        let mut candidates = 0;
        let mut best_section = sections.start;
        let mut best_score = f32::MAX;
        for section in sections {
            candidates += self.arrivals[section];
            let score = candidates as f32 / (1.0 + self.weights[section]);
            if candidates > 0 && score < best_score {
                best_section = section;
                best_score = score;
            }
        }
        let is_candidate = |&place: &usize| {
            self.lows[members[place]] == level && self.items[members[place]].sections().contains(&best_section)
        };
        let by_rank = |&a: &usize, &b: &usize| self.ranks[members[a]].total_cmp(&self.ranks[members[b]]);
        (0..members.len()).filter(is_candidate).max_by(by_rank).expect("the section has a candidate")
    }
}
