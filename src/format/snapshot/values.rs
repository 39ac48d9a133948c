//! The values of a snapshot as they stream in, from a pickle or from JSON.
//!
//! Events, frames and lists of frames are nearly all of a large file, so they become typed records the moment that they
//! are complete. Everything else is kept as plain lists and dicts.

use std::ops::Range;
use std::sync::Arc;

use crate::base::{FastHash, FastMap, MAX_SIZE};
use indexmap::IndexSet;

use crate::workload::{Action, EventCause, EventTimes, FrameId, Pool, StackId, Stacks, Step, Stream, TraceEntry};

pub const LAST_ADDRESS: u64 = u64::MAX - (1 << 53);
const MAX_STACK_DEPTH: usize = 1000;

/// The strings that the hot path compares, interned first so that their numbers are known.
#[rustfmt::skip]
const WORDS: [&str; 23] = [
    "action", "addr", "size", "stream", "frames", "device_free", "filename", "line", "name", "stage", "pool_id", "time_us",
    "alloc", "free_requested", "free_completed", "free", "segment_alloc", "segment_free", "segment_map", "segment_unmap",
    "oom", "snapshot", "annotate",
];
const ACTION: usize = 0;
const ADDRESS: usize = 1;
const SIZE: usize = 2;
const STREAM: usize = 3;
const FRAMES: usize = 4;
const DEVICE_FREE: usize = 5;
const FILE: usize = 6;
const LINE: usize = 7;
const FUNCTION: usize = 8;
const STAGE: usize = 9;
const POOL: usize = 10;
const TIME: usize = 11;
const KEYS: usize = 12;
#[rustfmt::skip]
const ACTIONS: [Action; WORDS.len() - KEYS] = [
    Action::Alloc, Action::FreeRequested, Action::FreeCompleted, Action::FreeCompleted, Action::SegmentAlloc,
    Action::SegmentFree, Action::SegmentMap, Action::SegmentUnmap, Action::Oom, Action::Snapshot, Action::Annotate,
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ValueTable {
    /// None, bytes, or anything else that no reader looks into.
    Opaque,
    Text,
    Frame,
    Stack,
    Event,
    List,
    Dict,
    Empty,
}

/// A table and an index into it, in four bytes: a pickle's memo holds three of these for each event.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Handle(u32);

impl Handle {
    pub const OPAQUE: Self = Self::new(ValueTable::Opaque, 0);
    pub const EMPTY: Self = Self::new(ValueTable::Empty, 0);
    pub const ACTION: Self = Self::new(ValueTable::Text, ACTION);
    const INDEX_BITS: u32 = 29;

    #[inline]
    const fn new(table: ValueTable, index: usize) -> Self {
        Self((table as u32) << Self::INDEX_BITS | index as u32)
    }

    #[inline]
    fn index_in(self, table: ValueTable) -> Option<usize> {
        let index = self.0 ^ (table as u32) << Self::INDEX_BITS;
        (index < 1 << Self::INDEX_BITS).then_some(index as usize)
    }
}

#[derive(Clone, Copy)]
pub enum Value {
    /// Negative integers are kept as their 64-bit pattern, which is what a handle or an address printed signed means.
    Integer(u64),
    Float(f64),
    Shared(Handle),
    /// A list or dict that has no items yet, and its place in the memo, which is corrected once it has.
    Fresh {
        memo: u32,
    },
}

impl Value {
    pub const OPAQUE: Self = Self::Shared(Handle::OPAQUE);

    #[inline]
    fn index_in(self, table: ValueTable) -> Option<usize> {
        match self {
            Self::Shared(handle) => handle.index_in(table),
            _ => None,
        }
    }

    #[inline]
    pub fn integer(self) -> Option<u64> {
        match self {
            Self::Integer(number) => Some(number),
            // Tools that rewrite JSON turn large integers into floats.
            Self::Float(number) if number >= 0.0 && number.fract() == 0.0 => Some(number as u64),
            _ => None,
        }
    }

    pub fn is_list(self) -> bool {
        matches!(self, Self::Fresh { .. })
            || [ValueTable::List, ValueTable::Empty].iter().any(|&table| self.index_in(table).is_some())
    }
}

/// Of a dict, the values of the keys that are in [`WORDS`].
#[derive(Default)]
pub struct DictFields {
    known: [Option<Value>; KEYS],
    pairs: usize,
}

impl DictFields {
    #[inline]
    pub fn set(&mut self, key: Value, value: Value) {
        self.pairs += 1;
        if let Some(slot) = key.index_in(ValueTable::Text).and_then(|key| self.known.get_mut(key)) {
            *slot = Some(value);
        }
    }
}

#[derive(Default)]
struct ValueList {
    /// Runs of [`Values::events`].
    events: Vec<Range<usize>>,
    others: Vec<Value>,
}

pub struct Values {
    texts: IndexSet<Arc<str>, FastHash>,
    lists: Vec<ValueList>,
    dicts: Vec<Vec<Value>>,
    pub events: Vec<Step>,
    pub times: EventTimes,
    pub stacks: Stacks,
    /// The driver's handles, by [`Stream`].
    pub streams: IndexSet<u64, FastHash>,
    /// The pools' ids, by [`Pool`].
    pub pools: IndexSet<[u64; 2], FastHash>,
    /// Whether any event states its pool.
    pub names_pools: bool,
    /// How many annotations mark the start of an optimizer's step.
    pub optimizer_steps: usize,
    /// Every event may have its own copy of a pool's id, so equal pairs of numbers share one list.
    pairs: FastMap<[u64; 2], Handle>,
    frames: Vec<FrameId>,
    last_short_text: (u64, Handle),
    /// How many items lists and dicts were given. An honest file cannot mean more things than this.
    pub items: usize,
}

impl Default for Values {
    fn default() -> Self {
        Self {
            texts: WORDS.into_iter().map(Arc::from).collect(),
            lists: Vec::new(),
            dicts: Vec::new(),
            events: Vec::new(),
            times: EventTimes::default(),
            stacks: Stacks::default(),
            streams: [0].into_iter().collect(),
            pools: [[0, 0]].into_iter().collect(),
            names_pools: false,
            optimizer_steps: 0,
            pairs: FastMap::default(),
            frames: Vec::new(),
            last_short_text: (u64::MAX, Handle::OPAQUE),
            items: 0,
        }
    }
}

/// Building.
impl Values {
    /// Whether a handle could no longer tell the entries of some table apart.
    pub fn is_full(&self) -> bool {
        let longest = [self.texts.len(), self.lists.len(), self.dicts.len(), self.events.len(), self.stacks.count()];
        longest.into_iter().any(|length| length >= 1 << (Handle::INDEX_BITS - 1))
    }

    #[inline]
    pub fn text(&mut self, text: &str) -> Handle {
        Handle::new(
            ValueTable::Text,
            self.texts.get_index_of(text).unwrap_or_else(|| self.texts.insert_full(text.into()).0),
        )
    }

    /// `spelling` is a length below eight, and then as many bytes, from the low end. Each event has its own copy of a word such as
    /// "N/A", so the last one is remembered.
    #[inline]
    pub fn short_text(&mut self, spelling: u64) -> Handle {
        if self.last_short_text.0 != spelling {
            let [length, bytes @ ..] = spelling.to_le_bytes();
            self.last_short_text = (spelling, self.text(&String::from_utf8_lossy(&bytes[..length.into()])));
        }
        self.last_short_text.1
    }

    /// A dict, from its keys and values in turn.
    #[inline]
    pub fn dict(&mut self, pairs: &[Value]) -> Handle {
        let mut fields = DictFields::default();
        for pair in pairs.chunks_exact(2) {
            fields.set(pair[0], pair[1]);
        }
        let known = &fields.known;
        if known[ACTION].is_some() {
            return self.event(&fields);
        }
        self.items += pairs.len();
        if let Some(file) = known[FILE].and_then(|file| self.shared_text(file)) {
            let function = known[FUNCTION].and_then(|name| self.shared_text(name)).unwrap_or_default();
            let line = known[LINE].and_then(Value::integer).and_then(|line| line.try_into().ok()).unwrap_or(0);
            Handle::new(ValueTable::Frame, self.stacks.intern_frame(file, line, function).index())
        } else if known[STAGE].is_some() {
            let text = |key: usize| known[key].and_then(|value| self.as_text(value)).unwrap_or("");
            let is_step = text(STAGE) == "START" && text(FUNCTION).starts_with("Optimizer.step#");
            self.optimizer_steps += usize::from(is_step);
            Handle::OPAQUE
        } else {
            self.dicts.push(pairs.to_vec());
            Handle::new(ValueTable::Dict, self.dicts.len() - 1)
        }
    }

    /// A dict that has the key `action`.
    #[inline(always)]
    pub fn event(&mut self, fields: &DictFields) -> Handle {
        self.items += 2 * fields.pairs;
        let entry = self.entry(&fields.known);
        if let Some(microseconds) = fields.known[TIME].and_then(Value::integer) {
            self.times.note(self.events.len(), microseconds);
        }
        self.events.push(Step::Recorded(entry));
        Handle::new(ValueTable::Event, self.events.len() - 1)
    }

    #[inline(always)]
    fn entry(&mut self, known: &[Option<Value>; KEYS]) -> TraceEntry {
        let number = |key: usize| known[key].and_then(Value::integer);
        let word = known[ACTION].and_then(|action| action.index_in(ValueTable::Text));
        let action = word.map(|word| ACTIONS.get(word.wrapping_sub(KEYS)).copied().unwrap_or(Action::PassedOver));
        let (action, address, size) = match (action, number(ADDRESS), number(SIZE)) {
            (Some(Action::Oom), _, Some(size)) => (Action::Oom, number(DEVICE_FREE).unwrap_or(0).min(MAX_SIZE), size),
            (Some(action @ (Action::Snapshot | Action::Annotate | Action::PassedOver)), _, size) => {
                (action, 0, size.unwrap_or(0))
            }
            (Some(action), Some(address @ ..=LAST_ADDRESS), Some(size @ 1..=MAX_SIZE)) => (action, address, size),
            _ => (Action::Ignored, 0, 0),
        };
        let stream = self.stream(number(STREAM).unwrap_or(0));
        let stack = known[FRAMES].map_or(StackId::EMPTY, Self::stack);
        self.names_pools |= known[POOL].is_some();
        let pool = self.pool(known[POOL]);
        TraceEntry { action, cause: EventCause::Plain, address, size, stream, pool, stack, buffer: None }
    }

    /// What is no pair of numbers is the default pool.
    #[inline]
    pub fn pool(&mut self, id: Option<Value>) -> Pool {
        let [first, second] = *self.items(id) else { return Pool(0) };
        first.integer().zip(second.integer()).map_or(Pool(0), |id| self.pool_with_id(id.into()))
    }

    #[inline]
    pub fn pool_with_id(&mut self, id: [u64; 2]) -> Pool {
        if id == [0, 0] { Pool(0) } else { Pool(self.pools.insert_full(id).0.try_into().unwrap_or(u16::MAX)) }
    }

    /// If some event or segment has it.
    pub fn known_pool(&self, id: [u64; 2]) -> Option<Pool> {
        Some(Pool(self.pools.get_index_of(&id)?.try_into().ok()?))
    }

    #[inline]
    pub fn stream(&mut self, handle: u64) -> Stream {
        if handle == 0 { Stream(0) } else { Stream(self.streams.insert_full(handle).0.try_into().unwrap_or(u16::MAX)) }
    }

    #[inline]
    pub fn list(&mut self, items: &[Value]) -> Handle {
        let handle = |item: &Value| if let Value::Shared(handle) = *item { handle } else { Handle::OPAQUE };
        if items.is_empty() {
            Handle::EMPTY
        } else if let Some(stack) = self.stack_of(items.iter().map(handle)) {
            stack
        } else if let [Value::Integer(first), Value::Integer(second)] = *items {
            if let Some(&known) = self.pairs.get(&[first, second]) {
                return known;
            }
            let list = self.new_list(items);
            self.pairs.insert([first, second], list);
            list
        } else {
            self.new_list(items)
        }
    }

    /// A list, if it has items and all are frames.
    #[inline(always)]
    pub fn stack_of(&mut self, items: impl Iterator<Item = Handle>) -> Option<Handle> {
        self.frames.clear();
        for item in items {
            self.frames.push(FrameId::new(item.index_in(ValueTable::Frame)?));
        }
        self.frames.truncate(MAX_STACK_DEPTH);
        (!self.frames.is_empty()).then(|| Handle::new(ValueTable::Stack, self.stacks.intern(&self.frames).index()))
    }

    fn new_list(&mut self, items: &[Value]) -> Handle {
        self.lists.push(ValueList::default());
        let list = Handle::new(ValueTable::List, self.lists.len() - 1);
        self.append(list, items);
        list
    }

    /// Adds to a list. A stack is left as it is: only its outermost frames, beyond the thousandth, come in a second batch.
    pub fn append(&mut self, list: Handle, items: &[Value]) {
        let Some(list) = list.index_in(ValueTable::List).map(|index| &mut self.lists[index]) else { return };
        self.items += items.len();
        for &item in items {
            match (item.index_in(ValueTable::Event), list.events.last_mut()) {
                (Some(event), Some(run)) if run.end == event => run.end += 1,
                (Some(event), _) => list.events.push(event..event + 1),
                (None, _) => list.others.push(item),
            }
        }
    }

    pub fn insert(&mut self, dict: Handle, pairs: &[Value]) {
        if let Some(index) = dict.index_in(ValueTable::Dict) {
            self.items += pairs.len();
            self.dicts[index].extend(pairs);
        }
    }
}

/// Reading. What is missing or of another type reads as nothing.
impl Values {
    pub fn get(&self, dict: Value, key: &str) -> Option<Value> {
        let key = self.texts.get_index_of(key)?;
        // A real dict has a dozen keys. The bound keeps a huge one that is shared many times from taking long.
        let mut pairs = self.dicts[dict.index_in(ValueTable::Dict)?].chunks_exact(2).take(256);
        pairs.find(|pair| pair[0].index_in(ValueTable::Text) == Some(key)).map(|pair| pair[1])
    }

    pub fn number(&self, dict: Value, key: &str) -> Option<u64> {
        self.get(dict, key)?.integer()
    }

    pub fn string(&self, dict: Value, key: &str) -> Option<&str> {
        self.as_text(self.get(dict, key)?)
    }

    pub fn as_text(&self, value: Value) -> Option<&str> {
        Some(&self.texts[value.index_in(ValueTable::Text)?])
    }

    fn shared_text(&self, value: Value) -> Option<Arc<str>> {
        Some(self.texts[value.index_in(ValueTable::Text)?].clone())
    }

    pub fn items(&self, list: Option<Value>) -> &[Value] {
        list.and_then(|list| list.index_in(ValueTable::List)).map_or(&[], |index| &self.lists[index].others)
    }

    pub fn event_runs(&self, list: Value) -> &[Range<usize>] {
        list.index_in(ValueTable::List).map_or(&[], |index| &self.lists[index].events)
    }

    #[inline]
    pub fn stack(frames: Value) -> StackId {
        frames.index_in(ValueTable::Stack).map_or(StackId::EMPTY, StackId::new)
    }
}
