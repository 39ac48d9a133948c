//! The allocators. Each is a short [`Policy`] over the one heap, and a row of [`KINDS`].

pub mod bfc_dump;
mod event;
mod ge_caching;
mod host;
mod paddle_best_fit;
mod spec;
mod tf_arena;
mod tflite_arena;
pub mod torch;

pub use event::*;
pub use host::Host;
pub use spec::{Kind, Spec};

use crate::heap::{BinId, BlockId, Heap, State};
use crate::workload::{Request, Stream};

pub const KINDS: [&Kind; 5] =
    [&ge_caching::KIND, &paddle_best_fit::KIND, &tf_arena::KIND, &tflite_arena::KIND, &torch::KIND];

/// A place that an arena keeps track of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Marker {
    Cursor { segment: u32, offset: u64 },
    HighWater { segment: u32, offset: u64 },
}

pub trait Policy: ClonePolicy + std::any::Any + Send + Sync {
    /// Finds room, and returns a free block that is in no bin. A request for no bytes may get no block.
    fn alloc(&mut self, host: &mut Host, request: &Request) -> Result<Option<BlockId>, Refusal>;

    fn free(&mut self, host: &mut Host, block: BlockId);

    fn bin_name(&self, bin: BinId) -> String;

    fn empty_cache(&mut self, host: &mut Host) {
        host.report(|_| Event::NoEffect);
    }

    fn commit(&mut self, host: &mut Host) -> Result<(), Refusal> {
        host.report(|_| Event::NoEffect);
        Ok(())
    }

    /// Ends every buffer. `live` holds their blocks, in address order.
    fn reset(&mut self, host: &mut Host, live: &[BlockId]) {
        for &block in live {
            self.free(host, block);
        }
    }

    fn record_stream(&mut self, host: &mut Host, _block: BlockId, _stream: Stream) {
        host.report(|_| Event::NoEffect);
    }

    /// A trace says that this freed block stays busy until [`Policy::complete`].
    fn hold(&mut self, host: &mut Host, block: BlockId) {
        host.heap.set_state(block, State::Pending);
        host.report(|heap| Event::Hold { block: heap.span(block), streams: 0 });
    }

    fn complete(&mut self, host: &mut Host, block: BlockId) {
        self.free(host, block);
    }

    /// Whether buffers get their memory only from a commit.
    fn plans(&self) -> bool {
        false
    }

    /// An arena's free end. It is not a gap, so it is in no bin.
    fn tail(&self, _heap: &Heap) -> Option<BlockId> {
        None
    }

    fn marker(&self, _heap: &Heap) -> Option<Marker> {
        None
    }
}

/// Lets a checkpoint copy a policy whose type it does not know. Every policy that is `Clone` has it.
pub trait ClonePolicy {
    fn clone_policy(&self) -> Box<dyn Policy>;
}

impl<T: Policy + Clone + 'static> ClonePolicy for T {
    fn clone_policy(&self) -> Box<dyn Policy> {
        Box::new(self.clone())
    }
}

impl Clone for Box<dyn Policy> {
    fn clone(&self) -> Self {
        (**self).clone_policy()
    }
}
