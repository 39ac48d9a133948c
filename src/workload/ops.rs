//! Ops, their tasks, and launches of them.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{BufferId, Stream};

pub const FLOAT: u64 = size_of::<f32>() as u64;

/// One that is built in, and can be computed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kernel {
    Fill { n: u64, value: f32 },
    Copy { n: u64 },
    Add { n: u64 },
    Relu { n: u64 },
    Matmul { m: u64, n: u64, k: u64 },
    Noop,
}

/// A kernel without its sizes, as a dynamic op names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KernelKind {
    Fill,
    Copy,
    Add,
    Relu,
    Matmul,
    Noop,
}

impl KernelKind {
    pub const ALL: [Self; 6] = [Self::Fill, Self::Copy, Self::Add, Self::Relu, Self::Matmul, Self::Noop];

    /// How many arguments it reads. One more follows, which it writes. `Noop` takes any number.
    pub fn sources(self) -> Option<usize> {
        match self {
            Self::Fill => Some(0),
            Self::Copy | Self::Relu => Some(1),
            Self::Add | Self::Matmul => Some(2),
            Self::Noop => None,
        }
    }
}

impl Kernel {
    pub fn kind(self) -> KernelKind {
        match self {
            Self::Fill { .. } => KernelKind::Fill,
            Self::Copy { .. } => KernelKind::Copy,
            Self::Add { .. } => KernelKind::Add,
            Self::Relu { .. } => KernelKind::Relu,
            Self::Matmul { .. } => KernelKind::Matmul,
            Self::Noop => KernelKind::Noop,
        }
    }

    /// The floats that it touches in each argument: sources first, then the destination.
    pub fn extents(self) -> Vec<u64> {
        match self {
            Self::Fill { n, .. } => vec![n],
            Self::Copy { n } | Self::Relu { n } => vec![n; 2],
            Self::Add { n } => vec![n; 3],
            Self::Matmul { m, n, k } => vec![m.saturating_mul(k), k.saturating_mul(n), m.saturating_mul(n)],
            Self::Noop => Vec::new(),
        }
    }

    /// The floats that it writes.
    pub fn results(self) -> u64 {
        self.extents().last().copied().unwrap_or(0)
    }
}

/// As a scenario spells it.
impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Fill { n, value } => write!(f, "Fill(n: {n}, value: {value:?})"),
            Self::Copy { n } | Self::Add { n } | Self::Relu { n } => write!(f, "{:?}(n: {n})", self.kind()),
            Self::Matmul { m, n, k } => write!(f, "Matmul(m: {m}, n: {n}, k: {k})"),
            Self::Noop => f.write_str("Noop"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Arg {
    Input(usize),
    Output(usize),
    Scratch(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    Read,
    Write,
}

/// A kernel of the author's own, of which only the bytes that it uses are known.
#[derive(Debug, PartialEq)]
pub struct DeclaredKernel {
    pub name: Box<str>,
    pub reads: Vec<u64>,
    pub writes: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TaskKernel {
    BuiltIn(Kernel),
    Declared(Arc<DeclaredKernel>),
}

/// The bytes that a kernel reads or writes, from the start of one argument.
#[derive(Clone, Copy)]
pub struct MemoryAccess {
    pub size: u64,
    pub access: Access,
}

impl TaskKernel {
    /// Without its sizes.
    pub fn name(&self) -> String {
        match self {
            Self::BuiltIn(kernel) => format!("{:?}", kernel.kind()),
            Self::Declared(kernel) => kernel.name.to_string(),
        }
    }

    pub fn built_in(&self) -> Option<Kernel> {
        if let Self::BuiltIn(kernel) = self { Some(*kernel) } else { None }
    }

    /// One for each argument, with the reads first. `Noop` has none.
    pub fn accesses(&self) -> Vec<MemoryAccess> {
        let both = |reads: &[u64], writes: &[u64]| {
            let reads = reads.iter().map(|&size| MemoryAccess { size, access: Access::Read });
            reads.chain(writes.iter().map(|&size| MemoryAccess { size, access: Access::Write })).collect()
        };
        match self {
            Self::BuiltIn(kernel) => {
                let sizes: Vec<u64> = kernel.extents().iter().map(|floats| floats.saturating_mul(FLOAT)).collect();
                let (reads, writes) = sizes.split_at(sizes.len().saturating_sub(1));
                both(reads, writes)
            }
            Self::Declared(kernel) => both(&kernel.reads, &kernel.writes),
        }
    }
}

impl fmt::Display for TaskKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BuiltIn(kernel) => kernel.fmt(f),
            Self::Declared(kernel) => f.write_str(&kernel.name),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub kernel: TaskKernel,
    pub args: Vec<Arg>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Op {
    pub name: Arc<str>,
    pub stream: Stream,
    pub scratch: Vec<u64>,
    pub form: OpForm,
}

#[derive(Clone, Debug, PartialEq)]
pub enum OpForm {
    /// Sizes and tasks are fixed when the op is loaded.
    Static { inputs: Vec<u64>, outputs: Vec<u64>, tasks: Vec<Task> },
    /// One task, sized by the shapes of each launch. `value` is what a `Fill` writes.
    Dynamic { inputs: usize, outputs: usize, kernel: KernelKind, value: f32 },
}

impl OpForm {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Static { .. } => "static",
            Self::Dynamic { .. } => "dynamic",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    pub op: Arc<str>,
    pub inputs: Vec<BufferId>,
    pub outputs: Vec<BufferId>,
    pub input_shapes: Vec<Vec<u64>>,
    pub output_shapes: Vec<Vec<u64>>,
}
