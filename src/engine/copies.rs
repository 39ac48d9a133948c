//! Resize and Fork, which make a buffer after a live one and copy it.

use super::Simulator;
use crate::alloc::AllocError;
use crate::base::FastMap;
use crate::heap::{BlockId, Buffer, BufferState};
use crate::workload::{BufferId, Request, Step, Workload};

#[derive(Clone, Default)]
pub struct Copies {
    /// For the buffers that they made. A step cannot say this, since an earlier one may have failed on this allocator.
    requests: FastMap<BufferId, Request>,
    /// These two are of the latest Resize or Fork.
    request: Option<Request>,
    bytes: u64,
    total_bytes: u64,
}

impl Copies {
    pub fn footprint(&self) -> usize {
        2 * self.requests.len() * size_of::<Request>()
    }
}

impl Simulator {
    pub(super) fn resize_buffer(&mut self, written: &Request, steps: &[Step]) -> Result<(), AllocError> {
        let request = Request { size: written.size, ..self.request_like(written.buffer, steps)? };
        self.copies.request = Some(request);
        let Buffer { block: old, born, .. } = self.ctx.heap.buffer(request.buffer);
        if let Some(tables) = self.policy.page_tables_mut() {
            let bytes = tables.resize(&mut self.ctx, request.buffer, request.size)?;
            // It is the same buffer still, as its pages say.
            self.ctx.heap.place(&request, born, None);
            self.note_copy(&request, bytes);
            return Ok(());
        }
        let block = self.policy.alloc(&mut self.ctx, &request)?;
        self.ctx.heap.retire(request.buffer);
        self.ctx.heap.place(&request, self.ctx.now, block);
        self.copy(old, &request);
        if let Some(old) = old {
            self.policy.free(&mut self.ctx, old);
        }
        Ok(())
    }

    pub(super) fn fork_buffer(&mut self, buffer: BufferId, from: BufferId, steps: &[Step]) -> Result<(), AllocError> {
        let request = Request { buffer, ..self.request_like(from, steps)? };
        self.copies.request = Some(request);
        match self.policy.page_tables_mut() {
            _ if self.ctx.heap.buffer(buffer).life == BufferState::Live => return Err(AllocError::AlreadyLive),
            Some(tables) => {
                tables.fork(&mut self.ctx, &request, from)?;
                self.ctx.heap.place(&request, self.ctx.now, None);
            }
            None => self.alloc(&request, self.ctx.now)?,
        }
        self.copy(self.ctx.heap.buffer(from).block, &request);
        Ok(())
    }

    fn request_like(&mut self, source: BufferId, steps: &[Step]) -> Result<Request, AllocError> {
        self.copies.request = None;
        let live = self.ctx.heap.buffer(source);
        if live.life != BufferState::Live {
            return Err(AllocError::NotLive);
        }
        let made = match live.born.step().map(|step| &steps[step]) {
            Some(step) if step.source().is_some() => self.copies.requests.get(&source).copied(),
            Some(step) => step.request(),
            // It is older than the trace.
            None => live.block.map(|block| Request {
                stream: self.ctx.heap[block].stream,
                pool: self.ctx.heap.segment_of(block).pool,
                ..Request::new(source, 0)
            }),
        };
        Ok(Request { size: live.requested, prefer: None, ..made.unwrap_or(Request::new(source, 0)) })
    }

    /// Into the buffer that the request has just got.
    fn copy(&mut self, from: Option<BlockId>, request: &Request) {
        let blocks = from.zip(self.ctx.heap.buffer(request.buffer).block).filter(|_| !self.properties().plans);
        let bytes = blocks.map_or(0, |(from, to)| self.launcher.copy(&mut self.ctx, from, to));
        self.note_copy(request, bytes);
    }

    fn note_copy(&mut self, request: &Request, bytes: u64) {
        self.copies.requests.insert(request.buffer, *request);
        self.copies.bytes = bytes;
        self.copies.total_bytes = self.copies.total_bytes.saturating_add(bytes);
    }

    /// What the last step asked of this allocator.
    pub fn last_request(&self, workload: &Workload) -> Option<Request> {
        let step = self.last_step(workload)?;
        self.copies.request.filter(|_| step.source().is_some()).or(step.request())
    }

    /// The bytes that the last step copied, if it was a Resize or a Fork that succeeded.
    pub fn copied(&self, workload: &Workload) -> Option<u64> {
        self.last_step(workload)?.source().filter(|_| self.failure.is_none()).map(|_| self.copies.bytes)
    }

    pub fn total_copied(&self) -> u64 {
        self.copies.total_bytes
    }
}
