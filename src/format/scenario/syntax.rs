//! A scenario as it is written, before its repeats are spelt out and its names are looked up.

use std::fmt;
use std::sync::Arc;

use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor, value};
use serde::{Deserialize, Serialize, Serializer};

use super::tasks::WrittenTask;
use crate::base::{exact_size, parse_size};
use crate::workload::{Capacity, KernelKind, Pool, Quantity, Status, Stream};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    #[serde(default)]
    pub version: Option<u64>,
    #[serde(default)]
    pub title: String,
    #[serde(default)]
    pub summary: String,
    #[serde(default)]
    pub allocators: Vec<String>,
    #[serde(default)]
    pub capacity: Option<WrittenCapacity>,
    pub steps: Vec<Item>,
}

/// One entry of `steps`. A field that has its default is left out when it is written.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub enum Item {
    Alloc {
        name: Box<str>,
        size: RequestSize,
        #[serde(skip_serializing_if = "Option::is_none")]
        align: Option<Size>,
        #[serde(default, skip_serializing_if = "is_default")]
        stream: Stream,
        #[serde(default, skip_serializing_if = "is_default")]
        pool: Pool,
        #[serde(skip_serializing_if = "Option::is_none")]
        prefer: Option<Box<str>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        frame: Option<Box<str>>,
    },
    Free(Box<str>),
    Resize {
        name: Box<str>,
        size: RequestSize,
    },
    Fork {
        name: Box<str>,
        from: Box<str>,
    },
    EmptyCache,
    Commit,
    Reset,
    RecordStream {
        name: Box<str>,
        stream: Stream,
    },
    Sync(Stream),
    RecordEvent {
        name: Box<str>,
        #[serde(default)]
        stream: Stream,
    },
    WaitEvent {
        name: Box<str>,
        #[serde(default)]
        stream: Stream,
    },
    CreatePool {
        pool: Pool,
        #[serde(default, skip_serializing_if = "is_default")]
        no_split: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        use_on_oom: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        flushes: bool,
    },
    DeletePool(Pool),
    Repeat {
        times: u64,
        /// Its counter runs down to 0.
        #[serde(default, skip_serializing_if = "is_default")]
        reverse: bool,
        steps: Vec<Item>,
    },
    Churn {
        #[serde(skip_serializing_if = "Option::is_none")]
        name: Option<Box<str>>,
        count: u32,
        size: Box<Distribution>,
        lifetime: Box<Distribution>,
        #[serde(default, skip_serializing_if = "is_default")]
        seed: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        growth: Option<Size>,
        #[serde(default, skip_serializing_if = "is_default")]
        keep: bool,
    },
    Note(Arc<str>),
    AskWhere(Arc<str>),
    AskFits(Arc<str>),
    AskNumber {
        text: Arc<str>,
        of: Quantity,
    },
    AskChoice {
        text: Arc<str>,
        choices: Arc<[String]>,
        answer: Arc<str>,
    },
    Expect {
        #[serde(skip_serializing_if = "Option::is_none")]
        allocator: Option<Box<str>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        status: Option<Status>,
        #[serde(skip_serializing_if = "Option::is_none")]
        segment: Option<u32>,
        #[serde(skip_serializing_if = "Option::is_none")]
        offset: Option<Size>,
        #[serde(skip_serializing_if = "Option::is_none")]
        block_size: Option<Size>,
        #[serde(skip_serializing_if = "Option::is_none")]
        reserved: Option<Size>,
        #[serde(skip_serializing_if = "Option::is_none")]
        high_water: Option<Size>,
        #[serde(skip_serializing_if = "Option::is_none")]
        free_blocks: Option<u32>,
        #[serde(skip_serializing_if = "Option::is_none")]
        largest_free_block: Option<Size>,
        #[serde(skip_serializing_if = "Option::is_none")]
        reason: Option<Box<str>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        hazard: Option<Box<str>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        rebased: Option<bool>,
        #[serde(skip_serializing_if = "Option::is_none")]
        values: Option<Box<[f32]>>,
    },
    Write {
        name: Box<str>,
        values: Arc<[f32]>,
    },
    Read(Box<str>),
    LoadOp {
        name: Box<str>,
        #[serde(default)]
        inputs: Sizes,
        #[serde(default)]
        outputs: Sizes,
        #[serde(default, skip_serializing_if = "is_default")]
        scratch: Sizes,
        tasks: Vec<WrittenTask>,
        #[serde(default, skip_serializing_if = "is_default")]
        stream: Stream,
    },
    LoadDynamicOp {
        name: Box<str>,
        inputs: u16,
        outputs: u16,
        kernel: KernelKind,
        #[serde(default, skip_serializing_if = "is_plain_zero")]
        value: f32,
        #[serde(default, skip_serializing_if = "is_default")]
        scratch: Sizes,
        #[serde(default, skip_serializing_if = "is_default")]
        stream: Stream,
    },
    Launch {
        op: Box<str>,
        #[serde(default)]
        inputs: Vec<Box<str>>,
        #[serde(default)]
        outputs: Vec<Box<str>>,
        #[serde(default, skip_serializing_if = "is_default")]
        input_shapes: Vec<Vec<u64>>,
        #[serde(default, skip_serializing_if = "is_default")]
        output_shapes: Vec<Vec<u64>>,
    },
    Capture {
        name: Box<str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pool: Option<Pool>,
        #[serde(default, skip_serializing_if = "is_default")]
        stream: Stream,
        steps: Vec<Item>,
    },
    Replay(Box<str>),
}

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// -0.0 equals 0.0, and is not the default.
fn is_plain_zero(value: &f32) -> bool {
    value.to_bits() == 0
}

/// Every way to write where a size may stand. Each of the types below takes some of them.
enum WrittenValue {
    Bytes(u64),
    Unlimited,
    Range(Draw),
    Counted(Box<str>),
    List(Vec<Size>),
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "WrittenValue")]
pub struct Size(pub u64);

/// `None` is no limit.
#[derive(Deserialize)]
#[serde(try_from = "WrittenValue")]
pub struct WrittenCapacity(pub Option<u64>);

#[derive(Default, PartialEq, Deserialize)]
#[serde(try_from = "WrittenValue")]
pub struct Sizes(pub Vec<u64>);

/// What a request asks for.
#[derive(Clone, Deserialize, Serialize)]
#[serde(try_from = "WrittenValue", untagged)]
pub enum RequestSize {
    Drawn(Draw),
    /// It has a repeat's counter in it, as in `{i+1}x4096 fp16`.
    Counted(Box<str>),
}

impl RequestSize {
    pub fn exactly(size: u64) -> Self {
        Self::Drawn(Draw::exactly(size))
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        if text.contains('{') { Ok(Self::Counted(text.into())) } else { parse_size(text).map(Self::exactly) }
    }
}

/// A size, or a seeded range of them.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "WrittenValue")]
pub struct Draw {
    min: u64,
    max: u64,
    seed: u64,
}

impl Draw {
    pub fn exactly(size: u64) -> Self {
        Self { min: size, max: size, seed: 0 }
    }

    pub fn between(min: u64, max: u64, seed: u64) -> Result<Self, &'static str> {
        Self::try_from(WrittenValue::Range(Self { min, max, seed }))
    }

    /// The size for one step.
    pub fn at(self, step: usize) -> u64 {
        self.min + split_mix(self.seed, step as u64 + 1) % (self.max - self.min).saturating_add(1)
    }
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub enum Distribution {
    Fixed(Size),
    Uniform {
        min: Size,
        max: Size,
    },
    /// Each doubling is as likely as any other.
    LogUniform {
        min: Size,
        max: Size,
    },
    Exponential {
        mean: Size,
    },
    OneOf(Vec<Size>),
    /// Each with its weight.
    Mix(Vec<(u32, Distribution)>),
}

/// One number of a seed's series. This is SplitMix64, spelt out because saved files depend on every bit of it.
pub fn split_mix(seed: u64, index: u64) -> u64 {
    let mut bits = seed.wrapping_add(index.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

const ONE_SIZE: &str = "one size is expected here, such as 512 or \"4MiB\"";

impl TryFrom<WrittenValue> for Size {
    type Error = &'static str;

    fn try_from(written: WrittenValue) -> Result<Self, Self::Error> {
        match written {
            WrittenValue::Bytes(size) => Ok(Self(size)),
            WrittenValue::Counted(_) => Err("a counter can stand only in the size of an Alloc or a Resize"),
            WrittenValue::Unlimited | WrittenValue::Range(_) | WrittenValue::List(_) => Err(ONE_SIZE),
        }
    }
}

impl TryFrom<WrittenValue> for WrittenCapacity {
    type Error = &'static str;

    fn try_from(written: WrittenValue) -> Result<Self, Self::Error> {
        match written {
            WrittenValue::Unlimited => Ok(Self(None)),
            _ => Ok(Self(Capacity::of(Size::try_from(written)?.0)?.0)),
        }
    }
}

impl TryFrom<WrittenValue> for Sizes {
    type Error = &'static str;

    fn try_from(written: WrittenValue) -> Result<Self, Self::Error> {
        match written {
            WrittenValue::List(sizes) => Ok(Self(sizes.iter().map(|size| size.0).collect())),
            _ => Size::try_from(written).map(|size| Self(vec![size.0])),
        }
    }
}

impl TryFrom<WrittenValue> for RequestSize {
    type Error = &'static str;

    fn try_from(written: WrittenValue) -> Result<Self, Self::Error> {
        match written {
            WrittenValue::Counted(text) => Ok(Self::Counted(text)),
            _ => Draw::try_from(written).map(Self::Drawn),
        }
    }
}

impl TryFrom<WrittenValue> for Draw {
    type Error = &'static str;

    fn try_from(written: WrittenValue) -> Result<Self, Self::Error> {
        match written {
            WrittenValue::Range(draw) if draw.min > draw.max => Err("`min` is above `max`"),
            WrittenValue::Range(draw) => Ok(draw),
            _ => Size::try_from(written).map(|Size(size)| Self::exactly(size)),
        }
    }
}

impl<'de> Deserialize<'de> for WrittenValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(WrittenVisitor)
    }
}

struct WrittenVisitor;

impl<'de> Visitor<'de> for WrittenVisitor {
    type Value = WrittenValue;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a whole number of bytes under 2^64, or a size in quotes such as \"4MiB\"")
    }

    fn visit_u64<E>(self, size: u64) -> Result<WrittenValue, E> {
        Ok(WrittenValue::Bytes(size))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<WrittenValue, E> {
        if text.eq_ignore_ascii_case("unlimited") {
            Ok(WrittenValue::Unlimited)
        } else if text.contains('{') {
            Ok(WrittenValue::Counted(text.into()))
        } else {
            parse_size(text).map(WrittenValue::Bytes).map_err(E::custom)
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, sizes: A) -> Result<WrittenValue, A::Error> {
        Vec::deserialize(value::SeqAccessDeserializer::new(sizes)).map(WrittenValue::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<WrittenValue, A::Error> {
        let Random { min, max, seed } = Random::deserialize(value::MapAccessDeserializer::new(fields))?;
        Ok(WrittenValue::Range(Draw { min: min.0, max: max.0, seed }))
    }
}

/// A range of sizes, as it is written.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Random {
    min: Size,
    max: Size,
    #[serde(default)]
    seed: u64,
}

/// With a unit and in quotes, if a unit is exact.
impl Serialize for Size {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let text = exact_size(self.0);
        if text.ends_with('B') { serializer.serialize_str(&text) } else { serializer.serialize_u64(self.0) }
    }
}

impl Serialize for Sizes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().copied().map(Size))
    }
}

impl Serialize for Draw {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.min == self.max {
            Size(self.min).serialize(serializer)
        } else {
            Random { min: Size(self.min), max: Size(self.max), seed: self.seed }.serialize(serializer)
        }
    }
}
