//! One line of a live file, as JSON. Version 2 only adds to version 1, so this reads both.

use std::sync::Arc;

use serde::Deserialize;

use crate::base::{MAX_SIZE, shorten};
use crate::format::snapshot::process::{MAX_ENTRIES, MAX_NAME_LENGTH, MAX_TENSORS};
use crate::workload::{Action, Census, ForwardMethod, NotedTensor, Role};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct LiveLine {
    pub vramscope_live: Option<u64>,
    pub torch: Option<String>,
    pub rank: Option<u64>,
    pub run: Option<u64>,
    pub pid: Option<u64>,
    pub wsl: Option<u64>,
    pub time: Option<f64>,
    pub renumber: bool,
    pub frames: Vec<(Arc<str>, LineNumber, Arc<str>)>,
    pub stacks: Vec<Vec<usize>>,
    pub gap: Option<Vec<LiveEvent>>,
    pub thinned: bool,
    pub events: Vec<LiveEvent>,
    pub conf: Option<String>,
    pub cards: Option<Vec<NotedCard>>,
    pub pools: Option<Vec<NotedPool>>,
    pub packages: Option<Vec<String>>,
    pub names_pools: bool,
    pub optimizer_steps: Option<usize>,
    /// Only in version 1: a GPU, an address and a role.
    pub tensors: Option<Vec<(u32, u64, String)>>,
    pub noted: Vec<NotedDevice>,
    pub failed_at: Option<f64>,
    pub end: bool,
}

/// Python has none for some instructions, and PyTorch then gives -1 as an unsigned number.
#[derive(Deserialize)]
pub struct LineNumber(Option<serde_json::Number>);

impl LineNumber {
    pub fn or_zero(&self) -> u32 {
        self.0.as_ref().and_then(|number| number.as_u64()?.try_into().ok()).unwrap_or(0)
    }
}

/// A list of these, in this order.
#[derive(Deserialize)]
pub struct LiveEvent {
    pub gpu: u32,
    pub action: Action,
    pub address: u64,
    pub size: u64,
    /// A handle may be printed signed.
    pub stream: serde_json::Number,
    pub stack: usize,
    #[serde(default)]
    pub pool: [u64; 2],
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NotedCard {
    pub device: u32,
    pub card: Option<String>,
    pub total: Option<u64>,
    pub limit: Option<u64>,
    pub outside: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NotedPool {
    pub id: [u64; 2],
    pub no_split: bool,
    pub use_on_oom: bool,
}

/// What `record` found of one GPU as it saved a snapshot.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NotedDevice {
    pub device: u32,
    pub oom_frames: Option<Vec<NotedFrame>>,
    pub grad_off: bool,
    pub census: Option<NotedCensus>,
}

#[derive(Deserialize)]
pub struct NotedFrame {
    pub filename: Arc<str>,
    pub line: LineNumber,
    pub name: Arc<str>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NotedCensus {
    tensors: Vec<CensusTensor>,
    trained: u64,
    optimizer: Option<String>,
    full_state: Option<u64>,
    methods: Vec<NotedMethod>,
}

#[derive(Deserialize)]
struct CensusTensor {
    address: u64,
    role: String,
    name: Option<String>,
}

#[derive(Deserialize)]
struct NotedMethod {
    file: String,
    first: u32,
    last: u32,
    name: String,
}

impl From<NotedCensus> for Census {
    fn from(noted: NotedCensus) -> Self {
        let short = |name: String| shorten(&name, MAX_NAME_LENGTH).into_owned();
        let tensor = |CensusTensor { address, role, name }| {
            Some((address, NotedTensor { role: Role::named(&role)?, name: name.map(short) }))
        };
        let method = |NotedMethod { file, first, last, name }| ForwardMethod {
            file: short(file),
            lines: first..=last,
            name: short(name),
        };
        Self {
            is_partial: false,
            tensors: noted.tensors.into_iter().take(MAX_TENSORS).filter_map(tensor).collect(),
            trained: noted.trained.min(MAX_SIZE),
            optimizer: noted.optimizer.map(short),
            full_state: noted.full_state.filter(|&size| size <= MAX_SIZE),
            methods: noted.methods.into_iter().take(MAX_ENTRIES).map(method).collect(),
        }
    }
}
