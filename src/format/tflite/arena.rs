//! What TensorFlow Lite's interpreter does with a graph: how long each tensor lives, which share memory, and where each goes.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::operators::{Reuse, reuse};
use super::schema::{Graph, Operator, Storage};

pub const ALIGNMENT: u64 = 64;

/// A tensor with memory of its own in the arena. It is live from operator `first` to operator `last`, both included.
#[derive(Clone, Copy)]
pub struct ArenaTensor {
    pub tensor: usize,
    pub first: usize,
    pub last: usize,
    pub size: u64,
    pub offset: u64,
    /// An input is there before the first operator, and after the last.
    is_input: bool,
}

pub struct Arena {
    /// In the order of their tensors.
    pub arena_tensors: Vec<ArenaTensor>,
    /// How many tensors use a resident's memory.
    pub sharing: usize,
}

/// What the operators do with one tensor.
#[derive(Clone, Copy, Default)]
struct TensorUsage {
    producer: Option<usize>,
    last_reader: Option<usize>,
    /// Being an input or an output of the graph counts as one.
    uses: usize,
    is_input: bool,
    is_output: bool,
    /// The tensor whose memory it has, which may be itself.
    owner: usize,
}

pub fn plan(graph: &Graph) -> Arena {
    let mut usages = usages(graph);
    for operator in &graph.operators {
        if let Some(&Some(output)) = operator.outputs.first()
            && let Some(owner) = donor(graph, &usages, operator, output)
        {
            usages[output].owner = owner;
        }
    }
    let end = graph.operators.len().saturating_sub(1);
    let mut by_tensor: Vec<Option<ArenaTensor>> = vec![None; usages.len()];
    let mut sharing = 0;
    for (tensor, usage) in
        usages.iter().enumerate().filter(|&(tensor, _)| graph.tensors[tensor].storage == Storage::Arena)
    {
        let Some(first) = usage.is_input.then_some(0).or(usage.producer) else { continue };
        // Memory is freed by its last reader. So an owner that nothing reads is never freed, and a borrower adds nothing.
        let if_unread = if usage.owner == tensor { end } else { first };
        let last =
            if usage.is_input || usage.is_output { end } else { usage.last_reader.unwrap_or(if_unread).max(first) };
        let size = graph.tensors[usage.owner].size;
        let fresh = ArenaTensor { tensor: usage.owner, first, last, size, offset: 0, is_input: usage.is_input };
        let arena_tensor = by_tensor[usage.owner].get_or_insert(fresh);
        arena_tensor.first = arena_tensor.first.min(first);
        arena_tensor.last = arena_tensor.last.max(last);
        sharing += usize::from(usage.owner != tensor);
    }
    let mut arena_tensors: Vec<ArenaTensor> = by_tensor.into_iter().flatten().collect();
    place(&mut arena_tensors, &usages);
    Arena { arena_tensors, sharing }
}

fn usages(graph: &Graph) -> Vec<TensorUsage> {
    let mut usages: Vec<TensorUsage> =
        (0..graph.tensors.len()).map(|owner| TensorUsage { owner, ..TensorUsage::default() }).collect();
    for &input in &graph.inputs {
        usages[input].is_input = true;
        usages[input].uses += 1;
    }
    for &output in &graph.outputs {
        usages[output].is_output = true;
        usages[output].uses += 1;
    }
    for (index, operator) in graph.operators.iter().enumerate() {
        for &input in operator.inputs.iter().flatten() {
            usages[input].last_reader = Some(index);
            usages[input].uses += 1;
        }
        for &output in operator.outputs.iter().flatten() {
            usages[output].producer.get_or_insert(index);
        }
    }
    usages
}

/// The tensor whose memory an operator's first output takes.
fn donor(graph: &Graph, usages: &[TensorUsage], operator: &Operator, output: usize) -> Option<usize> {
    let wanted = &graph.tensors[output];
    if usages[output].is_output || usages[output].is_input || wanted.storage != Storage::Arena {
        return None;
    }
    let suits = |&input: &usize| {
        graph.tensors[input].storage == Storage::Arena
            && graph.tensors[input].size == wanted.size
            && !usages[input].is_input
    };
    let inputs = |count: usize| operator.inputs.iter().take(count).flatten().copied().filter(suits);
    match reuse(&operator.name) {
        Reuse::Never => None,
        Reuse::Relabels => inputs(1).next().map(|input| usages[input].owner),
        Reuse::Overwrites(count) => {
            // A scalar may be broadcast, and so read again after the first write.
            let input = inputs(count).find(|&input| wanted.size > 4 && usages[input].uses == 1)?;
            Some(usages[input].owner).filter(|&owner| usages[owner].uses == 1)
        }
    }
}

fn place(arena_tensors: &mut [ArenaTensor], usages: &[TensorUsage]) {
    // The interpreter takes a tensor that the first operator makes, and that is never freed, for one that lives throughout.
    let lives_throughout = |arena_tensor: &ArenaTensor| {
        let usage = usages[arena_tensor.tensor];
        arena_tensor.is_input || arena_tensor.first == 0 && (usage.is_output || usage.last_reader.is_none())
    };
    let mut order: Vec<usize> = (0..arena_tensors.len()).filter(|&index| arena_tensors[index].size > 0).collect();
    order.sort_by_key(|&index| {
        let arena_tensor = &arena_tensors[index];
        (!lives_throughout(arena_tensor)).then_some((Reverse(arena_tensor.size), arena_tensor.first))
    });
    // By offset.
    let mut placed = PlacedTensors::default();
    for index in order {
        arena_tensors[index].offset = match placed.few_beside(&arena_tensors[index]) {
            Some(few) => best_gap(few.into_iter(), &arena_tensors[index]),
            None => best_gap(placed.by_offset.values().flatten(), &arena_tensors[index]),
        };
        placed.add(arena_tensors[index]);
    }
}

#[derive(Default)]
struct PlacedTensors {
    by_offset: BTreeMap<u64, Vec<ArenaTensor>>,
    /// By the bits that its span takes, its first operator, and its turn. One of few bits cannot begin long before what it meets.
    by_time: BTreeMap<(u32, usize, usize), ArenaTensor>,
}

impl PlacedTensors {
    fn add(&mut self, new: ArenaTensor) {
        self.by_offset.entry(new.offset).or_default().push(new);
        let bits = (new.last - new.first + 1).next_power_of_two().ilog2();
        self.by_time.insert((bits, new.first, self.by_time.len()), new);
    }

    /// In order of offset, some that include all which are live beside `new`. Nothing, if sorting those would cost more than a look at all.
    fn few_beside(&self, new: &ArenaTensor) -> Option<Vec<&ArenaTensor>> {
        let most = self.by_time.len() / 32;
        let near = (0..=self.by_time.last_key_value()?.0.0).flat_map(|bits| {
            self.by_time.range((bits, new.first.saturating_sub(1 << bits), 0)..(bits, new.last + 1, 0))
        });
        let mut few: Vec<_> = near.take(most + 1).collect();
        if few.len() > most {
            return None;
        }
        few.sort_by_key(|((.., turn), other)| (other.offset, *turn));
        Some(few.into_iter().map(|(_, other)| other).collect())
    }
}

/// `placed` are in order of offset.
fn best_gap<'a>(placed: impl Iterator<Item = &'a ArenaTensor>, new: &ArenaTensor) -> u64 {
    let mut best = None;
    let mut best_length = u64::MAX;
    let mut start: u64 = 0;
    for other in placed.filter(|other| other.first <= new.last && new.first <= other.last) {
        let padded = start.next_multiple_of(ALIGNMENT);
        if padded + new.size <= other.offset && other.offset - padded < best_length {
            best = Some(padded);
            best_length = other.offset - start;
        }
        start = start.max(other.offset + other.size);
    }
    best.unwrap_or(start.next_multiple_of(ALIGNMENT))
}
