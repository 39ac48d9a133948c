//! A scenario as it is written, before its repeats are spelt out and its names are looked up.

use std::fmt;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor, value};

use crate::base::parse_size;
use crate::workload::{KernelKind, Pool, Status, Stream, Task};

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
    pub capacity: Option<Capacity>,
    pub steps: Vec<Item>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Item {
    Alloc {
        name: Box<str>,
        size: Draw,
        align: Option<Size>,
        #[serde(default)]
        stream: Stream,
        #[serde(default)]
        pool: Pool,
        prefer: Option<Box<str>>,
        frame: Option<Box<str>>,
    },
    Free(Box<str>),
    EmptyCache,
    Commit,
    Reset,
    RecordStream {
        name: Box<str>,
        stream: Stream,
    },
    Sync(Stream),
    Repeat {
        times: u64,
        steps: Vec<Item>,
    },
    Note(Arc<str>),
    AskWhere(Arc<str>),
    AskFits(Arc<str>),
    Expect {
        allocator: Option<Box<str>>,
        status: Option<Status>,
        segment: Option<u32>,
        offset: Option<Size>,
        block_size: Option<Size>,
        reserved: Option<Size>,
        high_water: Option<Size>,
        free_blocks: Option<u32>,
        largest_free_block: Option<Size>,
        reason: Option<Box<str>>,
        hazard: Option<Box<str>>,
        rebased: Option<bool>,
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
        #[serde(default)]
        scratch: Sizes,
        tasks: Vec<Task>,
        #[serde(default)]
        stream: Stream,
    },
    LoadDynamicOp {
        name: Box<str>,
        inputs: u16,
        outputs: u16,
        kernel: KernelKind,
        #[serde(default)]
        value: f32,
        #[serde(default)]
        scratch: Sizes,
        #[serde(default)]
        stream: Stream,
    },
    Launch {
        op: Box<str>,
        #[serde(default)]
        inputs: Vec<Box<str>>,
        #[serde(default)]
        outputs: Vec<Box<str>>,
        #[serde(default)]
        input_shapes: Vec<Vec<u64>>,
        #[serde(default)]
        output_shapes: Vec<Vec<u64>>,
    },
}

/// Every way to write where a size may stand. Each of the types below takes some of them.
enum Written {
    Bytes(u64),
    Unlimited,
    Range(Draw),
    List(Vec<Size>),
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Written")]
pub struct Size(pub u64);

/// `None` is no limit.
#[derive(Deserialize)]
#[serde(try_from = "Written")]
pub struct Capacity(pub Option<u64>);

#[derive(Default, Deserialize)]
#[serde(try_from = "Written")]
pub struct Sizes(pub Vec<u64>);

/// A size, or a seeded range of them.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Written")]
pub struct Draw {
    min: u64,
    max: u64,
    seed: u64,
}

impl Draw {
    /// The size for one step. This is SplitMix64, spelt out because saved files depend on every bit of it.
    pub fn at(self, step: usize) -> u64 {
        let mut bits = self.seed.wrapping_add((step as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        self.min + (bits ^ bits >> 31) % (self.max - self.min).saturating_add(1)
    }
}

const ONE_SIZE: &str = "one size is expected here, such as 512 or \"4MiB\"";

impl TryFrom<Written> for Size {
    type Error = &'static str;

    fn try_from(written: Written) -> Result<Self, Self::Error> {
        if let Written::Bytes(size) = written { Ok(Self(size)) } else { Err(ONE_SIZE) }
    }
}

impl TryFrom<Written> for Capacity {
    type Error = &'static str;

    fn try_from(written: Written) -> Result<Self, Self::Error> {
        match written {
            Written::Unlimited => Ok(Self(None)),
            _ => Ok(Self(crate::workload::Capacity::of(Size::try_from(written)?.0)?.0)),
        }
    }
}

impl TryFrom<Written> for Sizes {
    type Error = &'static str;

    fn try_from(written: Written) -> Result<Self, Self::Error> {
        match written {
            Written::List(sizes) => Ok(Self(sizes.iter().map(|size| size.0).collect())),
            _ => Size::try_from(written).map(|size| Self(vec![size.0])),
        }
    }
}

impl TryFrom<Written> for Draw {
    type Error = &'static str;

    fn try_from(written: Written) -> Result<Self, Self::Error> {
        match written {
            Written::Range(draw) if draw.min > draw.max => Err("`min` is above `max`"),
            Written::Range(draw) => Ok(draw),
            _ => Size::try_from(written).map(|Size(size)| Self { min: size, max: size, seed: 0 }),
        }
    }
}

impl<'de> Deserialize<'de> for Written {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(WrittenVisitor)
    }
}

struct WrittenVisitor;

impl<'de> Visitor<'de> for WrittenVisitor {
    type Value = Written;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a whole number of bytes under 2^64, or a size in quotes such as \"4MiB\"")
    }

    fn visit_u64<E>(self, size: u64) -> Result<Written, E> {
        Ok(Written::Bytes(size))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Written, E> {
        if text.eq_ignore_ascii_case("unlimited") {
            Ok(Written::Unlimited)
        } else {
            parse_size(text).map(Written::Bytes).map_err(E::custom)
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, sizes: A) -> Result<Written, A::Error> {
        Vec::deserialize(value::SeqAccessDeserializer::new(sizes)).map(Written::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<Written, A::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Random {
            min: Size,
            max: Size,
            #[serde(default)]
            seed: u64,
        }
        let Random { min, max, seed } = Random::deserialize(value::MapAccessDeserializer::new(fields))?;
        Ok(Written::Range(Draw { min: min.0, max: max.0, seed }))
    }
}
