//! The flags that say what to read and what to run it on, which every command shares.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};

use super::output::{remark, with_progress};
use crate::alloc::{ALLOCATORS, PLAN_ALLOCATOR, Spec};
use crate::base::parse_size;
use crate::edit::Edit;
use crate::engine::{self, Placer, Setup, SetupChoices};
use crate::format::{Limits, is_group, siblings};
use crate::report::{Commands, Tone};
use crate::workload::{Capacity, Workload};

pub const FILE_HELP: &str = "A log with an OOM, a PyTorch snapshot, page or live file, a scenario, a MiniMalloc CSV or a .tflite model; `-` for standard input; or a built-in name";

#[derive(Args)]
pub struct Input {
    #[arg(help = FILE_HELP)]
    pub file: PathBuf,
    #[command(flatten)]
    pub flags: SetupFlags,
}

#[derive(Args)]
pub struct SetupFlags {
    #[arg(long = "allocator", short = 'a', value_name = "SPEC", value_parser = NamedAllocators::parse, help = allocator_help())]
    allocators: Vec<NamedAllocators>,
    /// Also run the best packing that can be found, knowing every lifetime. `-a plan,seconds:N` looks for longer
    #[arg(long)]
    plan: bool,
    /// An allocator of your own, such as 'python3 mine.py', to run after the others. `vramscope starter` prints one
    #[arg(long = "program", value_name = "COMMAND", value_parser = Spec::program)]
    programs: Vec<Spec>,
    /// The device's size, such as 16GiB, or `unlimited` [default: the file's]
    #[arg(long, value_name = "SIZE", value_parser = Capacity::parse)]
    capacity: Option<Capacity>,
    /// Change the program before it is replayed: drop, scale FACTOR, release, pool or empty-cache, and then a query, as in
    /// 'pool train.py:12' or 'scale 0.5 role:activations size>1MiB'. Repeat it for several
    #[arg(long = "edit", value_name = "EDIT", value_parser = Edit::parse)]
    edits: Vec<Edit>,
    /// Which GPU of a snapshot [default: the one that ran out of memory, or the fullest]
    #[arg(long, value_name = "N")]
    gpu: Option<u32>,
    /// Which dump of a log that has those of several ranks or allocators, as `explain` numbers them
    #[arg(long, value_name = "N", conflicts_with = "gpu")]
    dump: Option<usize>,
    #[command(flatten)]
    limits: LimitFlags,
}

#[derive(Args)]
pub struct LimitFlags {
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

fn allocator_help() -> String {
    format!(
        "A name and then its options, such as textbook,fit:best or torch,PYTORCH_CUDA_ALLOC_CONF. The names are {}. \
         Repeat it for several, or say `all`. It replaces the file's",
        ALLOCATORS.map(|kind| kind.name).join(", ")
    )
}

/// What one `--allocator` names.
#[derive(Clone)]
struct NamedAllocators(Vec<Spec>);

impl NamedAllocators {
    fn parse(text: &str) -> Result<Self, String> {
        Spec::parse_or_all(text).map(Self)
    }
}

impl LimitFlags {
    pub fn limits(&self) -> Limits {
        Limits {
            steps: self.max_steps as usize,
            nesting: self.max_nesting as usize,
            input: self.max_input.unwrap_or(Limits::default().input),
        }
    }
}

impl SetupFlags {
    pub fn specs(&self) -> Vec<Spec> {
        self.allocators.iter().flat_map(|named| named.0.clone()).collect()
    }

    /// For several files, each of which is followed as it was recorded.
    pub fn ensure_none(&self) -> Result<()> {
        ensure!(
            self.choices() == SetupChoices::default(),
            "--allocator, --plan, --program, --capacity, --edit, --gpu and --dump are for one file; name that rank's file"
        );
        Ok(())
    }

    /// For a command that looks at one allocator: says so, if several were named.
    pub fn warn_of_other_allocators(&self, command: &str, file: &Path, setup: &Setup) {
        let plan = Vec::from_iter(self.plan.then(|| Spec::plain(&PLAN_ALLOCATOR)));
        let [first, others @ ..] = &[self.specs(), plan, self.programs.clone()].concat()[..] else { return };
        if others.is_empty() {
            return;
        }
        let others: Vec<String> = others.iter().map(Spec::to_string).collect();
        remark(&[Tone::Warning.says(format!(
            "warning: `{command}` looks at one allocator, {first}, and leaves out {}. To see them all: `{}`",
            others.join(" and "),
            Commands::new(file, setup).line("compare")
        ))]);
    }

    pub fn has_program(&self) -> bool {
        !self.programs.is_empty()
    }

    pub fn limits(&self) -> Limits {
        self.limits.limits()
    }

    pub fn choices(&self) -> SetupChoices {
        let placers = self.specs().into_iter().map(Placer::Allocator).collect();
        SetupChoices {
            placers,
            with_plan: self.plan,
            programs: self.programs.clone(),
            capacity: self.capacity,
            edits: self.edits.clone(),
            gpu: self.gpu,
            dump: self.dump,
        }
    }
}

impl Input {
    pub fn name(&self) -> String {
        self.file.display().to_string()
    }

    /// Whether it is a folder, or the name that several processes of a job share.
    pub fn is_several(&self) -> bool {
        is_group(&self.file) && (self.file.is_dir() || siblings(&self.file).len() > 1)
    }

    /// A workload for each GPU of the file.
    fn read(&self) -> Result<Vec<Arc<Workload>>> {
        Ok(with_progress(|progress| engine::open(&self.file, self.flags.limits(), progress))?)
    }

    pub fn setup(&self) -> Result<Setup> {
        Setup::new(&self.read()?, &self.flags.choices()).with_context(|| self.name())
    }

    /// For a command that replays the requests, on one allocator.
    pub fn setup_of_one(&self) -> Result<Setup> {
        let setup = Setup::new(&self.read()?, &self.flags.choices().with_program_first());
        setup.and_then(|setup| setup.without_gaps()).with_context(|| self.name())
    }
}
