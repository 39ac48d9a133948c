//! The options of `tf-bfc`, and what the users of TensorFlow and JAX call them.

use crate::alloc::spec::{size_option, text_options, word_option};
use crate::alloc::{Framework, FrameworkAdvice, Spec, Tunables};
use crate::workload::{Capacity, Workload};

#[derive(Clone, Copy)]
pub struct BfcSettings {
    pub limit: Option<u64>,
    pub allows_growth: bool,
    pub collects_garbage: bool,
    pub fragmentation_fraction: f64,
}

impl BfcSettings {
    pub fn parse(options: &str) -> Result<Self, String> {
        let keys = ["limit", "allow_growth", "garbage_collection", "fragmentation_fraction"];
        let [limit, growth, collection, fraction] = text_options(options, keys)?;
        let switch = |key, value| word_option(key, value, &[("false", false), ("true", true)]);
        let fraction = fraction.map_or(Some(0.0), |text| text.parse().ok()).filter(|share| (0.0..=1.0).contains(share));
        Ok(Self {
            limit: size_option("limit", limit)?.map(|limit| limit.min(Capacity::MAX)),
            allows_growth: switch("allow_growth", growth)?,
            collects_garbage: switch("garbage_collection", collection)?,
            fragmentation_fraction: fraction
                .ok_or("fragmentation_fraction: write a share from 0 to 1, such as 0.01")?,
        })
    }
}

pub const FRAMEWORK: Framework = Framework {
    name: "The allocator",
    limit_option: None,
    size_limit_option: Some("limit"),
    limit_call: Some("XLA_CLIENT_MEM_FRACTION in JAX, or `memory_limit` in TensorFlow"),
    recording_code: &[],
    remedies: Some(&FrameworkAdvice {
        for_scattered_segments: "free bytes in different regions never merge, so one region packs better than several. Turn \
            growth off: in TensorFlow, unset TF_FORCE_GPU_ALLOW_GROWTH and drop `set_memory_growth`; in JAX, set \
            XLA_PYTHON_CLIENT_PREALLOCATE=true.",
        for_fragmentation: "it helps to make the largest tensors first, and to keep shapes the same from step to step. \
            TensorFlow can also leave packing to the driver, with TF_GPU_ALLOCATOR=cuda_malloc_async.",
        for_more_room: "if the limit is well under the card's size, it can be raised. JAX takes 75% of the card unless \
            XLA_CLIENT_MEM_FRACTION (formerly XLA_PYTHON_CLIENT_MEM_FRACTION) says more. TensorFlow takes nearly all that is \
            free when it starts, so there look for another process, with nvidia-smi.",
        for_unknown: "an allocator that grows on demand (TF_FORCE_GPU_ALLOW_GROWTH=true, or \
            XLA_PYTHON_CLIENT_PREALLOCATE=false) loses memory to whatever takes it first. nvidia-smi shows other processes.",
    }),
};

pub const TUNABLES: Tunables = Tunables {
    variable: None,
    how_to_set,
    first_to_try: "allow_growth:true",
    singles,
    pairs: &[["allow_growth", "fragmentation_fraction"]],
    searched_keys: &["allow_growth", "garbage_collection", "fragmentation_fraction"],
    needs_version: |_, _| None,
    objection,
    suspicions: |_, _| Vec::new(),
};

fn singles(_workload: &Workload) -> Vec<String> {
    let fractions = ["0.0001", "0.001", "0.01"].map(|share| format!("fragmentation_fraction:{share}"));
    let growth = ["allow_growth:true", "allow_growth:true,garbage_collection:true"].map(String::from);
    [&growth[..], &fractions].concat()
}

fn how_to_set(options: &str) -> String {
    let Ok(settings) = BfcSettings::parse(options) else { return options.into() };
    let grows = settings.allows_growth;
    let mut text = format!("TF_FORCE_GPU_ALLOW_GROWTH={grows}");
    // With one region there is nothing to collect.
    if grows {
        text += &format!(" TF_ENABLE_GPU_GARBAGE_COLLECTION={}", settings.collects_garbage);
    }
    if settings.fragmentation_fraction > 0.0 {
        text += &format!(
            " with GPUOptions.experimental.internal_fragmentation_fraction={}",
            settings.fragmentation_fraction
        );
    }
    if !is_only_tensorflows(settings) {
        text += &format!(" (in JAX, XLA_PYTHON_CLIENT_PREALLOCATE={})", !grows);
    }
    text
}

fn is_only_tensorflows(settings: BfcSettings) -> bool {
    settings.collects_garbage || settings.fragmentation_fraction > 0.0
}

fn objection(spec: &Spec, _workload: &Workload) -> Option<&'static str> {
    BfcSettings::parse(&spec.options).is_ok_and(is_only_tensorflows).then_some("JAX has no way to set that.")
}
