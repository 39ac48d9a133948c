//! Where memory comes from, and where kernels run.
//!
//! Allocators only ever talk to [`SimDevice`], so a run places the same everywhere. When a real card takes part, `SimDevice` also
//! writes down each [`DeviceCall`], and [`Cuda`] carries the calls out.

mod cards;
mod cuda;
mod kernels;
mod memory;
mod order;
mod sim;
mod unknown;

pub use cards::{CARDS, CONTEXT_ALLOWANCE, Card};
pub use cuda::{Cuda, DeviceError, DeviceReply};
pub use kernels::{THREADS, blocks_for};
pub use memory::{DeviceMemory, MAX_WRITTEN};
pub use order::{StreamOrder, StreamWork};
pub use sim::{Budget, Computation, MAX_WORK, SimDevice};

use std::sync::Arc;

use crate::workload::{Kernel, Stream};

/// One thing asked of the device. Addresses are the simulated ones.
#[derive(Clone, Debug, PartialEq)]
pub enum DeviceCall {
    Reserve {
        address: u64,
        size: u64,
    },
    /// Addresses only, to be backed in units of `page`.
    ReserveRange {
        address: u64,
        size: u64,
        page: u64,
    },
    Release {
        address: u64,
    },
    Map {
        address: u64,
        size: u64,
    },
    Unmap {
        address: u64,
        size: u64,
    },
    Synchronize(Stream),
    RecordEvent(Arc<str>, Stream),
    WaitEvent(Arc<str>, Stream),
    Write {
        address: u64,
        bytes: Vec<u8>,
    },
    Read {
        address: u64,
        size: u64,
    },
    Copy {
        from: u64,
        to: u64,
        size: u64,
    },
    Run(Stream, KernelCall),
    /// Those of a graph's kernels that are computed this time.
    Replay {
        graph: Arc<str>,
        stream: Stream,
        kernels: Vec<KernelCall>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct KernelCall {
    pub kernel: Kernel,
    pub args: Vec<u64>,
}

pub fn to_floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().map(|&chunk| f32::from_le_bytes(chunk)).collect()
}

pub fn to_bytes(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}
