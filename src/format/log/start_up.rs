//! The table of what engines log as they start, and the reading of it. Its phrases are written as `phrase.rs` says, and are from
//! the same releases as the wordings.

use std::sync::LazyLock;

use Keep::*;
use LoggedFigure::*;

use super::line::Passage;
use super::phrase::{PhraseSet, device_before};
use crate::base::MAX_SIZE;
use crate::workload::{LoggedFigure, ServingEngine, StartUp};

/// Past this, a device's number is none.
const MAX_GPUS: u32 = 64;

/// Which to keep of a figure that is logged several times in one start, as by each worker.
#[derive(Clone, Copy)]
enum Keep {
    First,
    Last,
    Least,
    Greatest,
    Sum,
}

struct LoggedPhrase {
    phrase: &'static str,
    figure: Option<(LoggedFigure, Keep)>,
    /// Whether no other program logs it.
    names_engine: bool,
    /// Whether it comes before the weights are loaded, so that after them it is of a new start.
    starts: bool,
    /// If there are any, the phrase follows a device's name and then these squeezed words.
    after_device: Option<&'static str>,
}

const fn mark(phrase: &'static str) -> LoggedPhrase {
    LoggedPhrase { phrase, figure: None, names_engine: true, starts: false, after_device: None }
}

const fn figure(phrase: &'static str, figure: LoggedFigure, keep: Keep) -> LoggedPhrase {
    LoggedPhrase { figure: Some((figure, keep)), ..mark(phrase) }
}

/// A job of another kind may log the same words.
const fn setting(phrase: &'static str, setting: LoggedFigure) -> LoggedPhrase {
    LoggedPhrase { names_engine: false, ..figure(phrase, setting, Last) }
}

const fn buffer(words: &'static str, holds: LoggedFigure, keep: Keep) -> LoggedPhrase {
    LoggedPhrase { after_device: Some(words), ..figure("buffer size = {}", holds, keep) }
}

impl LoggedPhrase {
    const fn starts(self) -> Self {
        Self { starts: true, ..self }
    }
}

const VLLM: &[LoggedPhrase] = &[
    mark("LLM API server version").starts(),
    mark("LLM engine (v").starts(),
    mark("LLM engine with config").starts(),
    mark("non-default args:").starts(),
    setting("gpu_memory_utilization {n}", Share),
    setting("gpu-memory-utilization {n}", Share),
    setting("desired GPU memory utilization ({n}", Share),
    setting("max_seq_len={n}", ContextLength),
    setting("max seq len ({n}", ContextLength),
    setting("max model len {n}", ContextLength),
    setting("max_num_seqs {n}", Sequences),
    setting("warming up…with {n} dummy requests", Sequences),
    setting("max_num_batched_tokens {n}", BatchTokens),
    setting("enforce_eager=True", IsEager),
    setting("kv_cache_dtype=fp8", HasQuantisedCache),
    figure("Free memory on device…({GiB}/#", FreeAtStart, Least),
    figure("Free memory on device…/{}) on startup", Total, Last),
    figure("total_gpu_memory {}", Total, Last),
    figure("Model loading took {}", Weights, Greatest),
    figure("weights took {}", Weights, Greatest),
    figure("weights take {}", Weights, Greatest),
    figure("activation peak memory takes {}", Working, Greatest),
    figure("non_torch_memory takes {}", OutsideTorch, Greatest),
    figure("non_torch_memory={}", OutsideTorch, Greatest),
    figure("Available KV cache memory {}", KvCache, Least),
    figure("available KV cache memory {}", KvCache, Least),
    figure("reserved for KV Cache is {}", KvCache, Least),
    figure("kv_cache_size={}", KvCache, Least),
    figure("max seq len (#), {} KV cache is needed", KvCacheNeeded, Greatest),
    figure("cache size: {n} tokens", CacheTokens, Least),
    figure("maximum model length is {n}", TokensThatFit, Least),
    figure("stored in KV cache ({n}", TokensThatFit, Least),
];

const SGLANG: &[LoggedPhrase] = &[
    mark("server_args=ServerArgs(").starts(),
    setting("mem_fraction_static={n}", Share),
    setting("mem-fraction-static {n}", Share),
    setting("mem-fraction-static to {n} because", Share),
    setting("mem-fraction-static above {n}", LeastShare),
    setting("chunked_prefill_size={n}", BatchTokens),
    setting("max_running_requests={n}", Sequences),
    setting("cuda_graph_max_bs={n}", GraphBatch),
    setting("allocate {n} tokens", TokensWanted),
    setting("Available tokens: {n}", TokensFree),
    setting("Avaliable tokens: {n}", TokensFree),
    // A draft model is loaded after the main one.
    figure("Load weight begin. avail mem={}", FreeAtStart, First),
    figure("Load weight end…avail mem={}", FreeAfterWeights, Least),
    figure("Load weight end…mem usage={}", Weights, First),
    figure("Memory pool end. avail mem={}", FreeAfterCache, First),
];

const LLAMA_CPP: &[LoggedPhrase] = &[
    figure("using device {D}…) - {} free", FreeAtStart, Last).starts(),
    mark("llama_model_loader: loaded meta data").starts(),
    figure("print_info: file size = {}", ModelFile, Last),
    figure("llm_load_print_meta: model size = {}", ModelFile, Last),
    figure("print_info: n_layer = {n}", Layers, Last),
    figure("llm_load_print_meta: n_layer = {n}", Layers, Last),
    figure("print_info: n_head = {n}", Heads, Last),
    figure("llm_load_print_meta: n_head = {n}", Heads, Last),
    figure("print_info: n_expert = {n}", Experts, Last),
    figure("llm_load_print_meta: n_expert = {n}", Experts, Last),
    figure("offloaded {n}/# layers to GPU", GpuLayers, Last),
    setting("n_ctx = {n}", ContextLength),
    setting("n_seq_max = {n}", Sequences),
    setting("n_ubatch = {n}", BatchTokens),
    setting("flash_attn = 0", LacksFlashAttention),
    setting("flash_attn = disabled", LacksFlashAttention),
    setting("flash_attn = 1", HasFlashAttention),
    setting("flash_attn = enabled", HasFlashAttention),
    setting("flash_attn = auto", HasFlashAttention),
    figure("using full-size SWA cache", HasFullWindows, Last),
    figure("load_model: loading draft model", IsDraft, Last).starts(),
    figure("clip_ctx: CLIP using {D} backend", HasProjector, Last),
    setting("main: model loaded", HasStarted),
    buffer("", Weights, Sum),
    buffer("model", Weights, Sum),
    // A model with sliding windows has two caches.
    buffer("kv", KvCache, Sum),
    buffer("compute", Working, Last),
];

const OLLAMA: &[LoggedPhrase] = &[
    mark("llama runner"),
    figure("llama runner started", HasStarted, Last),
    mark("ollama run"),
    mark("ollama/ollama/"),
    mark("msg=\"inference compute\""),
    mark("requires more system memory"),
    mark("layout cannot be allocated"),
    figure("layers.offload={n}", GpuLayers, Last).starts(),
    figure("memory.available=\"[{}]", FreeAtStart, Last),
    figure("layout cannot be allocated with num_gpu = {n}", GpuLayers, Last),
    figure("msg=\"gpu memory\"…free={}", FreeAtStart, Last).starts(),
    figure("msg=\"starting llama server\"…--ctx-size {n}", ContextLength, Last),
    figure("msg=load…Parallel:{n}", Sequences, Last),
    figure("msg=load…BatchSize:{n}", BatchTokens, Last),
    figure("msg=load…KvSize:{n}", ContextLength, Last),
    figure("msg=load…FlashAttention:false", LacksFlashAttention, Last),
    figure("msg=load…FlashAttention:true", HasFlashAttention, Last),
    figure("msg=\"model weights\" device={D} size={}", Weights, Last),
    figure("msg=\"model weights\" buffer={D} size={}", Weights, Last),
    figure("msg=\"kv cache\" device={D} size={}", KvCache, Last),
    figure("msg=\"compute graph\" device={D} size={}", Working, Last),
];

const COMFY_UI: &[LoggedPhrase] = &[
    mark("ComfyUI Error Report"),
    mark("Got an OOM, unloading"),
    mark("Prompt executed in # seconds"),
    mark("Exception during processing !!!"),
    figure("Total VRAM {}, total RAM", Total, Last),
    // Those of PyTorch's own pool follow, under nearly the same names.
    figure("VRAM Total:** {B}", Total, First),
    figure("VRAM Free:** {B}", FreeAfterwards, First),
];

const ANY_PROGRAM: &[LoggedPhrase] = &[
    setting("Limit: {B} InUse:", AllocatorLimit),
    setting("Limit: # InUse: {B}", InUse),
    setting("Limit: #…iB InUse: {B}", InUse),
    setting("Stats: Limit: {B}", AllocatorLimit),
    setting("memory_limit_: {B}", AllocatorLimit),
    setting("Created device…device:{D} with {} memory", AllocatorLimit),
    setting("Created TensorFlow device…device:{D} with {} memory", AllocatorLimit),
    setting("microsoft-standard-WSL", IsOnWsl),
    setting("WSL is detected", IsOnWsl),
    setting("+rocm#", IsOnRocm),
    setting("detected platform rocm", IsOnRocm),
];

const TABLE: [(Option<ServingEngine>, &[LoggedPhrase]); 6] = [
    (Some(ServingEngine::Vllm), VLLM),
    (Some(ServingEngine::Sglang), SGLANG),
    (Some(ServingEngine::LlamaCpp), LLAMA_CPP),
    (Some(ServingEngine::Ollama), OLLAMA),
    (Some(ServingEngine::ComfyUi), COMFY_UI),
    (None, ANY_PROGRAM),
];

static PHRASES: LazyLock<PhraseSet> = LazyLock::new(|| PhraseSet::new(phrases()));
static ROWS: LazyLock<Vec<(Option<ServingEngine>, &LoggedPhrase)>> =
    LazyLock::new(|| TABLE.iter().flat_map(|&(engine, rows)| rows.iter().map(move |row| (engine, row))).collect());

pub fn phrases() -> impl Iterator<Item = &'static str> + Clone {
    TABLE.iter().flat_map(|(_, rows)| rows.iter().map(|row| row.phrase))
}

/// What one phrase of a line says.
pub struct LoggedFact {
    engine: Option<ServingEngine>,
    row: &'static LoggedPhrase,
    pub gpu: Option<u32>,
    pub value: f64,
}

/// Those that start on the passage's own line. Of each phrase, only the first counts.
pub fn read(passage: &Passage) -> Vec<LoggedFact> {
    let mut found = PHRASES.find_all(&passage.text);
    found.retain(|(_, each)| passage.line.contains(&each.place.start));
    found.dedup_by_key(|(index, _)| *index);
    let mut facts = Vec::new();
    for (index, each) in found {
        let (engine, row) = ROWS[index];
        let gpu = match row.after_device {
            Some(words) => match device_of_buffer(passage, each.place.start, words) {
                Some(gpu) => Some(gpu),
                // It is the host's, or another kind of buffer.
                None => continue,
            },
            None => each.gpu,
        };
        let value = each.figure.unwrap_or(1.0);
        if gpu.is_none_or(|gpu| gpu < MAX_GPUS) && value.abs() < (MAX_SIZE as f64) {
            facts.push(LoggedFact { engine: engine.filter(|_| row.names_engine), row, gpu, value });
        }
    }
    facts
}

/// The lines of two GPUs differ only in a digit, so the device may have been taken for a part of their prefix.
fn device_of_buffer(passage: &Passage, start: usize, words: &str) -> Option<u32> {
    let on_its_line = [&passage.prefix, &passage.text[passage.line.start..start]].concat();
    [&on_its_line, &passage.text[..start]].into_iter().find_map(|before| device_before(before.strip_suffix(words)?))
}

impl LoggedFact {
    pub fn figure(&self) -> Option<LoggedFigure> {
        self.row.figure.map(|(figure, _)| figure)
    }

    /// Whether it shows that the engine was started again, or is loading another model.
    pub fn is_of_new_start(&self, start_up: &StartUp, has_failed: bool) -> bool {
        if self.row.starts {
            return has_failed || start_up.has(Weights);
        }
        // Each worker has its own.
        if matches!(self.row.figure, Some((_, Least))) {
            return false;
        }
        // A log that someone has cut down may lack the lines that start.
        let figure = self.figure().filter(|figure| matches!(figure, Share | ContextLength | FreeAtStart | Weights));
        let earlier = figure.and_then(|figure| start_up.figures.get(&(figure, self.gpu)));
        has_failed && earlier.is_some_and(|earlier| (earlier - self.value).abs() > earlier / 200.0)
    }

    pub fn add_to(&self, start_up: &mut StartUp) {
        // Ollama runs llama.cpp, and SGLang once ran a part of vLLM.
        start_up.engine = match (start_up.engine, self.engine) {
            (Some(ServingEngine::Ollama), Some(ServingEngine::LlamaCpp))
            | (Some(ServingEngine::Sglang), Some(ServingEngine::Vllm))
            | (_, None) => start_up.engine,
            (_, engine) => engine,
        };
        let Some((figure, keep)) = self.row.figure else { return };
        // What SGLang loads after its cache is a draft model.
        if figure == FreeAfterWeights && start_up.has(FreeAfterCache) {
            return;
        }
        let value = self.value;
        let kept = start_up.figures.entry((figure, self.gpu));
        kept.and_modify(|kept| match keep {
            First => {}
            Last => *kept = value,
            Least => *kept = kept.min(value),
            Greatest => *kept = kept.max(value),
            Sum => *kept = (*kept + value).min(MAX_SIZE as f64),
        })
        .or_insert(value);
    }
}

/// What still holds when the engine is started again.
pub fn carried_over(start_up: &StartUp) -> StartUp {
    let mut next = start_up.clone();
    next.figures.retain(|(figure, _), _| matches!(figure, Total | IsOnWsl | IsOnRocm));
    next
}
