//! The options that say what to read and what to run it on.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use clap::{Args, value_parser};

use super::output::with_progress;
use crate::alloc::Spec;
use crate::base::parse_size;
use crate::device::Budget;
use crate::engine::{Subject, budget_for};
use crate::format::{Limits, Reader};
use crate::workload::{Capacity, Workload, choose_gpu};

pub const FILE_HELP: &str = "A scenario, a PyTorch snapshot, a TensorFlow OOM log or a MiniMalloc CSV; `-` for standard input; or a built-in name";

#[derive(Args)]
pub struct Input {
    #[arg(help = FILE_HELP)]
    pub file: PathBuf,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Args)]
pub struct Options {
    /// The device's size, such as 16GiB, or `unlimited` [default: the file's]
    #[arg(long, value_name = "SIZE", value_parser = Capacity::parse)]
    pub capacity: Option<Capacity>,
    /// Which GPU of a snapshot [default: the one that ran out of memory, or the fullest]
    #[arg(long, value_name = "N")]
    pub gpu: Option<u32>,
    /// The most steps that a scenario's repeats may come to
    #[arg(long, value_name = "N", help_heading = "Limits", default_value_t = Limits::default().steps as u32, value_parser = value_parser!(u32).range(..1 << 31))]
    max_steps: u32,
    /// How deep repeats may nest
    #[arg(long, value_name = "N", help_heading = "Limits", default_value_t = Limits::default().nesting as u32, value_parser = value_parser!(u32).range(..=256))]
    max_nesting: u32,
    /// The largest input, once it is decompressed [default: 16GiB]
    #[arg(long, value_name = "SIZE", help_heading = "Limits", value_parser = parse_size)]
    max_input: Option<u64>,
}

#[derive(Args)]
pub struct Allocators {
    /// ge-caching, paddle-best-fit[,pool:SIZE], tf-arena[,block_size:SIZE], tflite-arena[,alignment:N] or
    /// torch[,PYTORCH_CUDA_ALLOC_CONF]. Repeat it for several. It replaces the file's
    #[arg(long = "allocator", short = 'a', value_name = "SPEC", value_parser = Spec::parse)]
    pub specs: Vec<Spec>,
}

impl Allocators {
    pub fn subjects(&self, workload: &Workload) -> Vec<Subject> {
        Subject::choose(workload, &self.specs)
    }
}

impl Options {
    pub fn limits(&self) -> Limits {
        Limits {
            steps: self.max_steps as usize,
            nesting: self.max_nesting as usize,
            input: self.max_input.unwrap_or(Limits::default().input),
        }
    }
}

pub fn read(file: &Path, limits: Limits) -> Result<Vec<Workload>> {
    Ok(with_progress(|progress| Reader { limits, progress, check_spec: Spec::check }.open(file))?)
}

impl Input {
    pub fn name(&self) -> String {
        self.file.display().to_string()
    }

    /// The one GPU to work on, and its device.
    pub fn read_one(&self) -> Result<(Workload, Budget)> {
        let mut workloads = read(&self.file, self.options.limits())?;
        let index =
            choose_gpu(&workloads, self.options.gpu).map_err(|error| anyhow!(error)).with_context(|| self.name())?;
        let workload = workloads.swap_remove(index);
        let budget = budget_for(&workload, self.options.capacity);
        Ok((workload, budget))
    }
}
