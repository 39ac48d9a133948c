//! How a message's figures lead to its diagnosis.

use crate::analysis::{CardPart, MessageDiagnosis, MessageVerdict};
use crate::base::Bytes;
use crate::report::failure::serving;
use crate::report::percent;
use crate::workload::{MemoryKind, Message, MessageFigures, MessageSource, StatedReason};

pub fn account(verdict: &MessageVerdict) -> String {
    let figures = &verdict.message.figures;
    let bytes = |figure: Option<u64>| Bytes(figure.unwrap_or(0));
    let (request, live, free) = (bytes(figures.request), bytes(figures.allocated), bytes(figures.free));
    let cached = bytes(verdict.part(CardPart::Cached));
    match verdict.diagnosis {
        MessageDiagnosis::OfEngine(_) => serving::account(verdict),
        MessageDiagnosis::HostMemory => host_memory(verdict.message),
        MessageDiagnosis::SharedMemory => format!(
            "A Triton kernel needs {request} of the fast memory that the threads of one block share, and this GPU gives a block {}. \
             Freeing tensors, or a smaller batch, does not change that.",
            bytes(figures.limit)
        ),
        MessageDiagnosis::NoMps => format!(
            "It refused {request} with nothing allocated, under a limit of {}. That happens in a virtual Mac, such as a hosted \
             CI runner, and a smaller job fails in the same way.",
            bytes(figures.limit)
        ),
        MessageDiagnosis::PoolLimit => pool_limit(verdict.message),
        MessageDiagnosis::OverReserve => format!(
            "{request} is more than `expandable_segments_reserve` lets one segment grow to, and a tensor cannot span two. {free} \
             of the card was free."
        ),
        MessageDiagnosis::Preemptive => preemptive(figures),
        MessageDiagnosis::FullInForward => format!(
            "{} of all that PyTorch could get is live, and the rest of the step is still to come. Better packing might find this \
             {request}, but the job may need far more.",
            percent(live.0, figures.reserved.unwrap_or(0) + free.0)
        ),
        MessageDiagnosis::RequestTooLarge if figures.is_over_an_exabyte => {
            "It asks for over an exabyte, as happens when a size is negative or has overflowed.".into()
        }
        MessageDiagnosis::RequestTooLarge => match figures.total {
            Some(total) if live.0 > total => format!(
                "{request} is more than the whole {} card, and the {live} that is live has already spilled into system memory.",
                Bytes(total)
            ),
            Some(total) => format!("{request} is more than the whole {} card.", Bytes(total)),
            None if verdict.message.memory.is_hosts() => {
                format!("{request} in one piece is far more than a machine has.")
            }
            None if let Some(limit) = figures.limit => {
                format!("{request} is more than the allocator's whole limit of {}.", Bytes(limit))
            }
            None => format!("{request} in one piece is far more than a card has."),
        },
        MessageDiagnosis::Limit { is_fragmented } => {
            let held = Bytes(figures.reserved.unwrap_or(live.0) + figures.other_allocations.unwrap_or(0));
            let mut text = format!(
                "{request} on top of the {held} that it holds would pass its limit of {}.",
                bytes(figures.limit)
            );
            if is_fragmented {
                text += &format!(
                    " Only {live} of that is live, so with less fragmentation the request would fit under it."
                );
            }
            text
        }
        MessageDiagnosis::Spilled => format!(
            "{live} is live on a card of {}. That happens where the driver spills into system memory, as under Windows and \
             WSL, and the job was probably slow before it failed.",
            bytes(figures.total)
        ),
        MessageDiagnosis::HeldElsewhere { outside } => format!(
            "{} of the card is outside PyTorch's allocator, where up to about 2 GiB is usual. Without the excess there would have \
             been room for {request}.",
            Bytes(outside)
        ),
        MessageDiagnosis::TooMuchLive { shortfall } => {
            format!(
                "With {live} live, a request for {request} is about {} short, however the blocks are packed.",
                Bytes(shortfall)
            )
        }
        MessageDiagnosis::NearlyAllLive if verdict.message.source.uses_bfc() => format!(
            "{} of the allocator's limit is live, and {request} was needed in one piece.",
            percent(live.0, figures.limit.unwrap_or(0))
        ),
        MessageDiagnosis::Fragmentation if verdict.message.source.uses_bfc() => format!(
            "{request} was needed in one piece, with {} of the allocator's limit not in use. If it grows on demand, the driver \
             may have refused it instead.",
            Bytes(figures.limit.unwrap_or(0).saturating_sub(live.0))
        ),
        MessageDiagnosis::NearlyAllLive if request.0 > live.0 / 10 && figures.reserved.is_some() => format!(
            "{live} is live, and with this {request} that is nearly all that PyTorch could get. Better packing would gain {cached} \
             at most."
        ),
        MessageDiagnosis::NearlyAllLive => {
            let attainable = figures.reserved.map_or(figures.total.unwrap_or(0), |reserved| reserved + free.0);
            format!(
                "{} of all that PyTorch could get is live. Better packing might find this {request}, but would leave about {} \
                 for the rest of the job.",
                percent(live.0, attainable),
                Bytes(attainable.saturating_sub(live.0 + request.0))
            )
        }
        MessageDiagnosis::Fragmentation => format!(
            "{request} was needed in one piece. {cached} is cached and {free} is free, which together would be enough. A message \
             cannot show the largest free block."
        ),
        MessageDiagnosis::HadRoom => {
            format!("A request for {request} failed with {free} free, and no limit accounts for that.")
        }
        MessageDiagnosis::Unknown => too_little(verdict.message),
    }
}

fn failure(request: Option<u64>) -> String {
    match request {
        Some(request) => format!("A request for {} failed", Bytes(request)),
        None => "A request failed".into(),
    }
}

fn host_memory(message: &Message) -> String {
    let asked = failure(message.figures.request);
    match (message.memory, message.figures.request.zip(message.figures.free)) {
        (MemoryKind::Pinned, _) if message.source == MessageSource::LlamaCpp => format!(
            "{asked} to lock the host's memory. llama.cpp then goes on with ordinary memory, which is only slower to copy from."
        ),
        (MemoryKind::Pinned, _) => format!(
            "{asked} to lock the host's memory, for quick copies to the card. The system limits how much can be locked, and \
             WSL and Windows allow little. A larger card would not help."
        ),
        _ if message.reason == Some(StatedReason::Killed) => {
            "Linux killed a process, since the host had no more for the job. A larger card would not help. Ask for more, as with \
             Slurm's `--mem`, or hold less there, as with fewer workers for a DataLoader."
                .into()
        }
        _ if message.source == MessageSource::Vllm => {
            "It runs on the CPU, where the cache of keys and values that it was given cannot hold one request of the full length."
                .into()
        }
        (_, Some((request, free))) => format!(
            "What does not fit on the card goes to the host. That comes to {}, and {} of the host's memory is available.",
            Bytes(request),
            Bytes(free)
        ),
        _ if message.source == MessageSource::LlamaCpp => {
            format!("{asked} in the host's memory, which holds what is not on the card.")
        }
        _ => format!("{asked} in the host's memory, so a larger card would not help."),
    }
}

fn pool_limit(message: &Message) -> String {
    let asked = failure(message.figures.request);
    match (message.source, message.figures.free) {
        (MessageSource::OnnxRuntime, Some(free)) => {
            format!(
                "{asked}, since ONNX Runtime's arena may grow by only {} more under its `gpu_mem_limit`.",
                Bytes(free)
            )
        }
        _ => format!(
            "{asked}, since RMM's pool could grow no further. It says so at its maximum size, but also when the card is full."
        ),
    }
}

fn preemptive(figures: &MessageFigures) -> String {
    let request = figures.request.map_or("the request".into(), |request| Bytes(request).to_string());
    let sum = match figures.reserved.zip(figures.limit) {
        Some((reserved, limit)) => {
            format!("on top of the {} that it has reserved would pass {}", Bytes(reserved), Bytes(limit))
        }
        None => "would take it past its share of the card".into(),
    };
    format!(
        "With `throw_on_cudamalloc_oom`, PyTorch refused at once because {request} {sum}. It did not first release its cache."
    )
}

fn too_little(message: &Message) -> String {
    let MessageFigures { request, total, free, allocated, reserved, limit, .. } = message.figures;
    let asked = failure(request);
    match (message.source, total.zip(allocated), free) {
        (MessageSource::Driver, ..) if request.is_some() => {
            format!("{asked}. The wording is not one that we know whole, so we cannot say whose it is, or what was held.")
        }
        (MessageSource::Driver, ..) => "This one is from the driver or a library, outside the framework's allocator, and does not say what held the card. \
                                 Usually it was already full, of another process's memory or of the allocator's cache."
            .into(),
        (MessageSource::Vllm | MessageSource::Sglang, ..) => "The engine passes on an error without its figures.".into(),
        (MessageSource::Nccl, ..) => format!(
            "{asked} in NCCL, which takes its buffers from the driver and cannot use what PyTorch has cached. Usually that cache \
             has filled the card."
        ),
        (MessageSource::OnnxRuntime, ..) => format!(
            "{asked} in ONNX Runtime, which does not say what its arena held. If the node ran on the CPU, it was the host's memory."
        ),
        (MessageSource::Rmm, ..) => format!("{asked} when RMM asked the driver. The message does not say what held the card."),
        (MessageSource::CuPy, ..) if let Some(reserved) = reserved => format!(
            "{asked} with {} in CuPy's pool. Together they are more than the card had left for it, and the message does not give \
             the card's size.",
            Bytes(reserved)
        ),
        (MessageSource::CuPy, ..) => format!("{asked} outside CuPy's pool, as when there is no room to start CUDA."),
        (MessageSource::MallocAsync, None, _) => "With `cudaMallocAsync`, newer releases of PyTorch give no figures.".into(),
        (MessageSource::TensorFlow | MessageSource::Xla, ..) if let Some((live, limit)) = allocated.zip(limit) => format!(
            "{asked} with only {} in use under a limit of {}. An allocator that grows on demand fails so when something else has \
             taken the card.",
            Bytes(live),
            Bytes(limit)
        ),
        (MessageSource::Paddle, _, Some(free)) => format!(
            "{asked} with {} free. Paddle counts all that is in use on the card together, whichever process has it.",
            Bytes(free)
        ),
        (MessageSource::MallocAsync, Some((total, live)), _) => format!(
            "{asked} with only {} of {} live. The rest is another process's, or is kept by the driver's own pool.",
            Bytes(live),
            Bytes(total)
        ),
        (_, Some((total, live)), None) => {
            format!("{asked} with {} of {} live. The message does not say how much was free.", Bytes(live), Bytes(total))
        }
        (MessageSource::TensorFlow | MessageSource::Xla, ..) => format!("{asked}. The message does not say what the allocator held."),
        _ => format!("{asked}. The figures that would tell are missing, or cut off."),
    }
}
