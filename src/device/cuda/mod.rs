//! A real card, which follows the simulated one call by call.

#[allow(unsafe_code)]
mod api;
#[allow(unsafe_code)]
mod driver;
mod error;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use driver::CardInfo;
use driver::{CudaContext, EventKey, GraphHandle, Pages, PreparedKernel, SourceCopy};
pub use error::DeviceError;

use super::{DeviceCall, KernelCall, blocks_for};
use crate::base::MIB;
use crate::workload::{FLOAT, Kernel, Stream};

/// No allocator maps less at a time.
const MIN_PAGE: u64 = 2 * MIB;

#[derive(Clone, Debug, PartialEq)]
pub enum DeviceReply {
    Bytes(Vec<u8>),
    Milliseconds(f32),
}

struct Region {
    pointer: u64,
    size: u64,
    /// Set for a range of addresses that is backed page by page.
    pages: Option<Pages>,
}

struct CardGraph {
    calls: Vec<KernelCall>,
    handle: GraphHandle,
    /// The memory that its kernels copy their sources to.
    staging: Vec<u64>,
}

pub struct Cuda {
    context: CudaContext,
    /// By space and simulated address. Each allocator has a space, since their simulated addresses are the same.
    regions: BTreeMap<(usize, u64), Region>,
    graphs: BTreeMap<(usize, Arc<str>), CardGraph>,
}

impl Cuda {
    /// Takes the first card that the driver shows.
    pub fn open() -> Result<Self, DeviceError> {
        Ok(Self { context: CudaContext::open()?, regions: BTreeMap::new(), graphs: BTreeMap::new() })
    }

    pub fn card(&self) -> &CardInfo {
        &self.context.card
    }

    pub fn free_memory(&self) -> Result<u64, DeviceError> {
        self.context.free_memory()
    }

    /// Maps one page and gives it back, so that a card that cannot says so before any step is taken.
    pub fn try_pages(&self) -> Result<(), DeviceError> {
        if !self.context.has_virtual_memory()? {
            return Err(DeviceError::NoPages);
        }
        let (pointer, mut pages) = self.context.reserve_addresses(MIN_PAGE, MIN_PAGE)?;
        let mapped = self.context.map(&mut pages, pointer, MIN_PAGE);
        let freed = self.context.free_addresses(pages, pointer, MIN_PAGE);
        mapped.and(freed)
    }

    pub fn require_graphs(&self) -> Result<(), DeviceError> {
        self.context.require_graphs()
    }

    pub fn apply(&mut self, space: usize, call: &DeviceCall) -> Result<Option<DeviceReply>, DeviceError> {
        match *call {
            DeviceCall::Reserve { address, size } => {
                let pointer = self.context.allocate(size)?;
                self.regions.insert((space, address), Region { pointer, size, pages: None });
                self.context.zero(pointer, size)?;
            }
            DeviceCall::ReserveRange { address, size, page } => {
                let (pointer, pages) = self.context.reserve_addresses(size, page)?;
                self.regions.insert((space, address), Region { pointer, size, pages: Some(pages) });
            }
            DeviceCall::Release { address } => {
                let region = self.regions.remove(&(space, address)).ok_or(DeviceError::Unowned)?;
                self.release(region)?;
            }
            DeviceCall::Map { address, size } | DeviceCall::Unmap { address, size } => {
                let pointer = self.pointer(space, address, size)?;
                let region = self.regions.range_mut(..=(space, address)).next_back();
                let pages = region.and_then(|(_, region)| region.pages.as_mut()).ok_or(DeviceError::Unowned)?;
                match call {
                    DeviceCall::Map { .. } => self.context.map(pages, pointer, size)?,
                    _ => self.context.unmap(pages, pointer, size)?,
                }
            }
            DeviceCall::Synchronize(stream) => self.context.synchronize(stream)?,
            DeviceCall::RecordEvent(ref name, stream) => {
                self.context.record_event(EventKey::Named(space, name.clone()), stream)?
            }
            DeviceCall::WaitEvent(ref name, stream) => {
                self.context.wait_event(EventKey::Named(space, name.clone()), stream)?
            }
            DeviceCall::Write { address, ref bytes } => {
                self.context.write(self.pointer(space, address, bytes.len() as u64)?, bytes)?
            }
            DeviceCall::Read { address, size } => {
                return Ok(Some(DeviceReply::Bytes(self.context.read(self.pointer(space, address, size)?, size)?)));
            }
            DeviceCall::Copy { from, to, size } => {
                self.context.copy(self.pointer(space, from, size)?, self.pointer(space, to, size)?, size)?
            }
            DeviceCall::Run(stream, ref call) => {
                return Ok(Some(DeviceReply::Milliseconds(self.run(space, stream, call)?)));
            }
            DeviceCall::Replay { ref graph, stream, ref kernels } => self.replay(space, graph, stream, kernels)?,
        }
        Ok(None)
    }

    /// Gives everything back.
    pub fn clear(&mut self) -> Result<(), DeviceError> {
        let mut result = Ok(());
        for graph in std::mem::take(&mut self.graphs).into_values() {
            result = result.and(self.destroy(graph));
        }
        for region in std::mem::take(&mut self.regions).into_values() {
            // One failure must not keep the rest.
            result = result.and(self.release(region));
        }
        result
    }

    fn release(&self, region: Region) -> Result<(), DeviceError> {
        match region.pages {
            Some(pages) => self.context.free_addresses(pages, region.pointer, region.size),
            None => self.context.free(region.pointer),
        }
    }

    /// The only way from a simulated address to a real one, so nothing outside our own regions is ever touched.
    fn pointer(&self, space: usize, address: u64, size: u64) -> Result<u64, DeviceError> {
        let (&(_, start), region) =
            self.regions.range((space, 0)..=(space, address)).next_back().ok_or(DeviceError::Unowned)?;
        let offset = address - start;
        if offset.saturating_add(size) <= region.size { Ok(region.pointer + offset) } else { Err(DeviceError::Unowned) }
    }

    fn run(&mut self, space: usize, stream: Stream, call: &KernelCall) -> Result<f32, DeviceError> {
        let mut staging = Vec::new();
        let launched = self.prepare(space, call, &mut staging).and_then(|kernel| self.context.launch(&kernel, stream));
        let freed = self.free_all(staging);
        launched.and_then(|milliseconds| freed.map(|()| milliseconds))
    }

    /// The card captures a graph at its first replay, and again only if other kernels of it are to be computed.
    fn replay(
        &mut self,
        space: usize,
        name: &Arc<str>,
        stream: Stream,
        calls: &[KernelCall],
    ) -> Result<(), DeviceError> {
        let key = (space, name.clone());
        if self.graphs.get(&key).is_none_or(|graph| graph.calls != calls) {
            let graph = self.capture(space, stream, calls)?;
            if let Some(old) = self.graphs.insert(key.clone(), graph) {
                self.destroy(old)?;
            }
        }
        self.context.replay(&self.graphs[&key].handle, stream)
    }

    fn capture(&mut self, space: usize, stream: Stream, calls: &[KernelCall]) -> Result<CardGraph, DeviceError> {
        let mut staging = Vec::new();
        let kernels: Result<Vec<_>, _> = calls.iter().map(|call| self.prepare(space, call, &mut staging)).collect();
        match kernels.and_then(|kernels| self.context.capture(&kernels, stream)) {
            Ok(handle) => Ok(CardGraph { calls: calls.into(), handle, staging }),
            Err(error) => {
                _ = self.free_all(staging);
                Err(error)
            }
        }
    }

    fn destroy(&self, graph: CardGraph) -> Result<(), DeviceError> {
        self.context.destroy(graph.handle).and(self.free_all(graph.staging))
    }

    fn free_all(&self, pointers: Vec<u64>) -> Result<(), DeviceError> {
        pointers.into_iter().try_for_each(|pointer| self.context.free(pointer))
    }

    /// `staging` gets the memory that the caller must free, even after an error.
    fn prepare(&self, space: usize, call: &KernelCall, staging: &mut Vec<u64>) -> Result<PreparedKernel, DeviceError> {
        let kernel = call.kernel;
        let sizes: Vec<u64> = kernel.extents().into_iter().map(|floats| floats * FLOAT).collect();
        let mut parameters = Vec::new();
        for (&address, &size) in call.args.iter().zip(&sizes) {
            parameters.push(self.pointer(space, address, size)?);
        }
        // Threads would race on a source that the destination overlaps. It is read from a copy, as the simulator reads it.
        let mut copies = Vec::new();
        if let (Some((&mut target, sources)), Some(written)) = (parameters.split_last_mut(), sizes.last()) {
            for (source, &size) in sources.iter_mut().zip(&sizes) {
                if size > 0 && *source < target + written && target < *source + size {
                    let to = self.context.allocate(size)?;
                    staging.push(to);
                    copies.push(SourceCopy { from: std::mem::replace(source, to), to, size });
                }
            }
        }
        match kernel {
            Kernel::Fill { n, value } => parameters.extend([n, value.to_bits().into()]),
            Kernel::Copy { n } | Kernel::Add { n } | Kernel::Relu { n } => parameters.push(n),
            Kernel::Matmul { m, n, k } => parameters.extend([m, n, k]),
            Kernel::Noop => {}
        }
        Ok(PreparedKernel { kind: kernel.kind(), blocks: blocks_for(kernel), parameters, copies })
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        if let Err(error) = self.clear() {
            tracing::warn!(%error, "could not give memory back");
        }
    }
}
