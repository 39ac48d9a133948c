//! A real card, which follows the simulated one call by call.

#[allow(unsafe_code)]
mod api;
#[allow(unsafe_code)]
mod driver;
mod error;

use std::collections::BTreeMap;

pub use driver::CardInfo;
use driver::{CudaContext, EventKey, Pages};
pub use error::DeviceError;

use super::{DeviceCall, blocks_for};
use crate::base::MIB;
use crate::workload::{FLOAT, Kernel, Stream};

/// No allocator maps less at a time.
const SMALLEST_PAGE: u64 = 2 * MIB;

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

pub struct Cuda {
    context: CudaContext,
    /// By space and simulated address. Each allocator has a space, since their simulated addresses are the same.
    regions: BTreeMap<(usize, u64), Region>,
}

impl Cuda {
    /// Takes the first card that the driver shows.
    pub fn open() -> Result<Self, DeviceError> {
        Ok(Self { context: CudaContext::open()?, regions: BTreeMap::new() })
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
        let (pointer, mut pages) = self.context.reserve_addresses(SMALLEST_PAGE, SMALLEST_PAGE)?;
        let mapped = self.context.map(&mut pages, pointer, SMALLEST_PAGE);
        let freed = self.context.free_addresses(pages, pointer, SMALLEST_PAGE);
        mapped.and(freed)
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
            DeviceCall::Run { stream, kernel, ref args } => {
                return Ok(Some(DeviceReply::Milliseconds(self.run(space, stream, kernel, args)?)));
            }
        }
        Ok(None)
    }

    /// Gives everything back.
    pub fn clear(&mut self) -> Result<(), DeviceError> {
        let mut result = Ok(());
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

    fn run(&mut self, space: usize, stream: Stream, kernel: Kernel, args: &[u64]) -> Result<f32, DeviceError> {
        let sizes: Vec<u64> = kernel.extents().into_iter().map(|floats| floats * FLOAT).collect();
        let mut parameters = Vec::new();
        for (&address, &size) in args.iter().zip(&sizes) {
            parameters.push(self.pointer(space, address, size)?);
        }
        let mut copies = Vec::new();
        let staged = self.stage_overlaps(&mut parameters, &sizes, &mut copies);
        match kernel {
            Kernel::Fill { n, value } => parameters.extend([n, value.to_bits().into()]),
            Kernel::Copy { n } | Kernel::Add { n } | Kernel::Relu { n } => parameters.push(n),
            Kernel::Matmul { m, n, k } => parameters.extend([m, n, k]),
            Kernel::Noop => {}
        }
        let launched =
            staged.and_then(|()| self.context.launch(kernel.kind(), blocks_for(kernel), stream, &mut parameters));
        let freed = copies.into_iter().try_for_each(|copy| self.context.free(copy));
        let milliseconds = launched?;
        freed?;
        Ok(milliseconds)
    }

    /// Threads would race on a source that the destination overlaps. It is read from a copy, as the simulator reads it.
    fn stage_overlaps(&self, pointers: &mut [u64], sizes: &[u64], copies: &mut Vec<u64>) -> Result<(), DeviceError> {
        let (Some((&mut target, sources)), Some(written)) = (pointers.split_last_mut(), sizes.last()) else {
            return Ok(());
        };
        for (source, &size) in sources.iter_mut().zip(sizes) {
            if size > 0 && *source < target + written && target < *source + size {
                let copy = self.context.allocate(size)?;
                copies.push(copy);
                self.context.copy(std::mem::replace(source, copy), copy, size)?;
            }
        }
        Ok(())
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        if let Err(error) = self.clear() {
            tracing::warn!(%error, "could not give memory back");
        }
    }
}
