//! Generated workloads and snapshots.

use std::io::Write;
use std::path::Path;

use vramscope::internals::*;

/// Fills to `live` blocks of random sizes up to 64 KiB, then frees a random one and allocates another, `rounds` times.
pub fn churn(allocator: &str, live: usize, rounds: usize) -> Workload {
    let mut random = fastrand::Rng::with_seed(live as u64);
    let mut workload = Workload { allocators: vec![allocator.into()], capacity: Some(64 * GIB), ..Workload::default() };
    let names: Vec<BufferId> =
        (0..live).map(|index| BufferId::new(workload.buffers.intern(&format!("b{index}")))).collect();
    for round in 0..live + rounds {
        let name = names[if round < live { round } else { random.usize(..live) }];
        workload.steps.extend((round >= live).then_some(Step::Free(name)));
        workload.steps.push(Step::Alloc(Request::new(name, random.u64(1..=64 * KIB))));
    }
    workload
}

/// A network of 48 layers, trained on sequences of random lengths, with at least this many buffers in all.
pub fn training(buffers: usize) -> Workload {
    const LAYERS: usize = 48;
    fn alloc(workload: &mut Workload, size: u64) -> BufferId {
        let buffer = BufferId::new(workload.buffers.intern(&format!("b{}", workload.buffers.end())));
        workload.steps.push(Step::Alloc(Request { align: Some(256), ..Request::new(buffer, size) }));
        buffer
    }
    let mut random = fastrand::Rng::with_seed(1);
    let mut workload = Workload::default();
    let weights: Vec<u64> = (0..4 * LAYERS).map(|_| random.u64(1..=16) << 20).collect();
    for &size in &weights {
        alloc(&mut workload, 3 * size);
    }
    let mut gradients = Vec::new();
    while workload.buffers.end() < buffers {
        let tokens = random.u64(500..4000);
        let mut activations = Vec::new();
        for index in 0..weights.len() as u64 {
            let temporary = alloc(&mut workload, if index % 4 == 1 { tokens * tokens } else { tokens * 4096 });
            activations.push(alloc(&mut workload, tokens * 2048 * (1 + index % 4)));
            workload.steps.push(Step::Free(temporary));
        }
        workload.steps.extend(gradients.drain(..).map(Step::Free));
        let mut flowing = alloc(&mut workload, tokens * 8192);
        for (&size, activation) in weights.iter().zip(activations).rev() {
            gradients.push(alloc(&mut workload, size));
            let next = alloc(&mut workload, tokens * 2048 * random.u64(1..=4));
            workload.steps.extend([Step::Free(std::mem::replace(&mut flowing, next)), Step::Free(activation)]);
        }
        workload.steps.push(Step::Free(flowing));
    }
    workload
}

/// A training log with an OOM after every so many lines. Returns how many it has.
pub fn log(path: &Path, bytes: u64, lines_between: u64) -> u64 {
    let mut piece = String::new();
    for step in 0..lines_between {
        piece +=
            &format!("[rank{}]: INFO step {step} loss 2.{step} lr 3e-4 memory 31.2 GiB, batch of size 64\n", step % 8);
    }
    piece += "[rank3]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 3 has a total capacity of \
              40.00 GiB of which 1.00 GiB is free. Of the allocated memory 38.00 GiB is allocated by PyTorch, and 5.00 MiB is \
              reserved by PyTorch but unallocated.\n";
    let pieces = bytes.div_ceil(piece.len() as u64);
    let mut file = std::fs::File::create(path).unwrap();
    for _ in 0..pieces {
        file.write_all(piece.as_bytes()).unwrap();
    }
    pieces
}

#[derive(Default)]
pub struct Truth {
    pub events: u64,
    pub peak_reserved: u64,
    pub peak_requested: u64,
}

/// Writes as Python's pickler does: every string once, and a memo entry for every dict and list.
struct Pickler {
    bytes: Vec<u8>,
    words: Vec<&'static str>,
}

const FRAMES: usize = 64;

impl Pickler {
    fn new() -> Self {
        let words = "segments device_traces action addr size stream time_us frames filename line name model.py forward alloc free_requested \
                     free_completed segment_alloc address total_size segment_type small large blocks requested_size state active_allocated inactive";
        let mut pickler =
            Self { bytes: b"\x80\x04}\x8c\x06unused](".into(), words: words.split_whitespace().collect() };
        for word in pickler.words.clone() {
            pickler.bytes.extend([&[0x8c, word.len() as u8], word.as_bytes(), b"\x94"].concat());
        }
        for line in 0..FRAMES {
            pickler
                .raw(b"}\x94(")
                .word("filename")
                .word("model.py")
                .number("line", line as u64 + 1)
                .word("name")
                .word("forward")
                .raw(b"u");
        }
        pickler.raw(b"es");
        pickler
    }

    fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes.extend(bytes);
        self
    }

    fn word(&mut self, word: &str) -> &mut Self {
        let index = self.words.iter().position(|known| *known == word).unwrap();
        self.raw(&[b'h', index as u8])
    }

    fn number(&mut self, key: &str, value: u64) -> &mut Self {
        let length = value.checked_ilog2().map_or(0, |bits| (bits + 1) / 8 + 1) as usize;
        self.word(key).raw(&[0x8a, length as u8]).raw(&value.to_le_bytes()[..length])
    }

    fn event(&mut self, action: &str, address: u64, size: u64, site: usize) {
        self.raw(b"}\x94(")
            .word("action")
            .word(action)
            .number("addr", address)
            .number("size", size)
            .number("stream", 0);
        self.number("time_us", 1 << 50).word("frames").raw(b"]\x94(");
        for depth in 0..20 {
            self.raw(&[b'h', (self.words.len() + (site + depth * (1 + site / FRAMES)) % FRAMES) as u8]);
        }
        self.raw(b"eu");
    }
}

/// A loop that keeps about 2,000 tensors of up to 32 MiB, until `is_done` of its events and bytes.
pub fn snapshot(path: &Path, live: usize, is_done: impl Fn(u64, u64) -> bool) -> Truth {
    let mut file = std::fs::File::create(path).unwrap();
    let mut out = Pickler::new();
    let mut written = 0;
    let mut sim =
        Simulator::start(&Workload::default(), &Placer::Allocator(Spec::parse("torch").unwrap()), Budget::default())
            .unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let mut truth = Truth::default();
    let mut requested = 0;
    let mut reserved = 0;
    let take = |sim: &mut Simulator, step: Step| {
        sim.position = 0;
        sim.step(&[step]);
    };
    out.word("device_traces").raw(b"]]");
    while !is_done(truth.events, written) {
        out.raw(b"(");
        for _ in 0..333 {
            let buffer = BufferId::new(random.usize(..live));
            let old = sim.heap().buffer(buffer);
            let site = buffer.index() % 500;
            // More blocks are smaller, so that they would still fit a card.
            let size = (random.u64(1..=32) << [8, 12, 16, 20][random.usize(..4)]) * 2_000 / live as u64;
            if let Some(address) = old.address {
                ["free_requested", "free_completed"]
                    .into_iter()
                    .for_each(|action| out.event(action, address, old.requested, site));
                take(&mut sim, Step::Free(buffer));
                requested -= old.requested;
                truth.events += 2;
            }
            take(&mut sim, Step::Alloc(Request::new(buffer, size)));
            let address = sim.heap().buffer(buffer).address.unwrap();
            for event in &sim.ctx.events {
                if let Event::Reserve { size, .. } = *event {
                    out.event("segment_alloc", address, size, site);
                    reserved += size;
                    truth.events += 1;
                }
            }
            out.event("alloc", address, size, site);
            requested += size;
            truth = Truth {
                events: truth.events + 1,
                peak_reserved: reserved,
                peak_requested: truth.peak_requested.max(requested),
            };
        }
        written += out.raw(b"e").bytes.len() as u64;
        file.write_all(&std::mem::take(&mut out.bytes)).unwrap();
    }
    out.raw(b"as").word("segments").raw(b"](");
    let heap = sim.heap();
    for segment in heap.segments() {
        let kind = if heap[segment].size <= 2 << 20 { "small" } else { "large" };
        out.raw(b"}(")
            .number("address", heap[segment].address)
            .number("total_size", heap[segment].size)
            .word("segment_type")
            .word(kind);
        out.word("blocks").raw(b"](");
        for block in heap.chain(segment).map(|block| &heap[block]) {
            out.raw(b"}(")
                .number("address", block.address)
                .number("size", block.size)
                .number("requested_size", block.allocation.map_or(0, |allocation| allocation.requested));
            out.word("state").word(if block.state == State::Used { "active_allocated" } else { "inactive" }).raw(b"u");
        }
        out.raw(b"eu");
    }
    file.write_all(&out.raw(b"es.").bytes).unwrap();
    truth
}
