//! One cause: its kind with the figures that show it, what it holds, and what its fix would save.

use std::sync::Arc;

use super::Activity;
use super::held_by::{self, CauseHolder};
use super::moment::JobMoment;
use crate::analysis::Cure;
use crate::workload::{LineId, RowEdit, StackId, Stacks, TensorShape};

#[derive(Clone, Debug, PartialEq)]
pub enum CauseKind {
    ReferenceCycle,
    KeptTraceback {
        is_in_notebook: bool,
    },
    /// The views see this many bytes of it.
    SmallView {
        seen: u64,
    },
    KeptGraph {
        passes: usize,
        /// If so, those left a part of the graph behind.
        had_backward: bool,
    },
    UnfrozenModel,
    StateCopy {
        tensors: usize,
        /// Whether it was made before the first pass, as a checkpoint that is loaded is.
        is_from_set_up: bool,
    },
    GatheredOutputs {
        passes: usize,
        is_concatenated: bool,
    },
    StaleVariable(StaleContent),
    /// The pass asks for `ratio` times as much as the largest of the `others`.
    LongBatch {
        ratio: f64,
        others: usize,
    },
    Logits {
        vocabulary: u64,
        /// Whether they are already made under a checkpoint.
        is_chunked: bool,
    },
    AttentionScores {
        length: u64,
    },
    OptimizerTemporaries {
        is_pytorchs: bool,
    },
    GradientBuckets,
    UnshardedWeights,
    /// With a setting that gets past.
    KvCache(Option<Cure>),
    Fragmentation(Cure),
    Activations(PassPurpose),
    /// With the state that is not yet made.
    OptimizerState {
        to_come: u64,
    },
    Weights {
        trains: bool,
        /// `None` if the file does not say.
        are_float32: Option<bool>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StaleContent {
    /// One that was trained before this one.
    EarlierModel,
    /// Of an evaluation or a generation.
    Results,
    /// What a pass had made when it ran out of memory.
    FailedPass,
}

/// What the activations are kept for, which decides how they can shrink.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PassPurpose {
    Training,
    /// With gradient checkpointing.
    Recomputing,
    /// No backward pass follows, and yet a graph is built.
    NeedlessGraph,
    Inference,
}

/// In the order in which they lead a report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CauseGroup {
    Mistake,
    /// The job does something in a way that takes more memory than another would.
    Method,
    Fragmentation,
    Role,
}

impl CauseKind {
    /// In JSON.
    pub fn name(&self) -> &'static str {
        match self {
            Self::ReferenceCycle => "reference_cycle",
            Self::KeptTraceback { .. } => "kept_traceback",
            Self::SmallView { .. } => "small_view",
            Self::KeptGraph { .. } => "kept_graph",
            Self::UnfrozenModel => "unfrozen_model",
            Self::StateCopy { .. } => "state_copy",
            Self::GatheredOutputs { .. } => "gathered_outputs",
            Self::StaleVariable(_) => "stale_variable",
            Self::LongBatch { .. } => "long_batch",
            Self::Logits { .. } => "logits",
            Self::AttentionScores { .. } => "attention_scores",
            Self::OptimizerTemporaries { .. } => "optimizer_temporaries",
            Self::GradientBuckets => "gradient_buckets",
            Self::UnshardedWeights => "unsharded_weights",
            Self::KvCache(_) => "kv_cache",
            Self::Fragmentation(_) => "fragmentation",
            Self::Activations(_) => "activations",
            Self::OptimizerState { .. } => "optimizer_state",
            Self::Weights { .. } => "weights",
        }
    }

    pub fn group(&self) -> CauseGroup {
        match self {
            Self::ReferenceCycle
            | Self::KeptTraceback { .. }
            | Self::SmallView { .. }
            | Self::KeptGraph { .. }
            | Self::UnfrozenModel
            | Self::StateCopy { .. }
            | Self::GatheredOutputs { .. }
            | Self::StaleVariable(_)
            | Self::LongBatch { .. } => CauseGroup::Mistake,
            Self::Logits { .. }
            | Self::AttentionScores { .. }
            | Self::OptimizerTemporaries { .. }
            | Self::GradientBuckets
            | Self::UnshardedWeights
            | Self::KvCache(_) => CauseGroup::Method,
            Self::Fragmentation(_) => CauseGroup::Fragmentation,
            Self::Activations(_) | Self::OptimizerState { .. } | Self::Weights { .. } => CauseGroup::Role,
        }
    }

    /// Whether a smaller batch is among its fixes, so that `fit` is the step to take.
    pub fn follows_the_batch(&self) -> bool {
        matches!(self, Self::LongBatch { .. })
            || matches!(self, Self::Activations(why) if *why != PassPurpose::NeedlessGraph)
    }
}

/// Whose words a fix is given in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Library {
    #[default]
    PyTorch,
    Transformers,
    /// That of Transformers.
    Trainer,
}

/// What a check finds.
pub struct Claim {
    pub kind: CauseKind,
    /// In order.
    pub rows: Vec<usize>,
    /// What its fix does to the table, in every step. `None` if that cannot be said.
    pub edits: Option<Vec<(usize, RowEdit)>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cause {
    pub kind: CauseKind,
    /// What it holds at that moment, and the request if that failed and is of this kind.
    pub bytes: u64,
    /// That request's part.
    pub refused: u64,
    /// How far its fix lowers the peak.
    pub saves: Option<u64>,
    /// What its fix does to the rows of the table.
    pub edits: Option<Arc<[(usize, RowEdit)]>>,
    /// Whether the trace ends at an OOM, so that the real peak is not in it.
    pub is_estimate: bool,
    /// The line that made most of it.
    pub line: Option<LineId>,
    pub holder: Option<CauseHolder>,
    /// Of its largest tensor that has a known one.
    pub shape: Option<TensorShape>,
    pub library: Library,
    /// Whether the job is training at that moment.
    pub trains: bool,
}

impl Cause {
    /// One that is known only by its size.
    pub fn bare(kind: CauseKind, bytes: u64) -> Self {
        let library = Library::PyTorch;
        Self {
            kind,
            bytes,
            refused: 0,
            saves: None,
            edits: None,
            is_estimate: true,
            line: None,
            holder: None,
            shape: None,
            library,
            trains: true,
        }
    }

    pub fn held(&self) -> u64 {
        self.bytes - self.refused
    }

    /// With the optimizer's state that is still to come.
    pub fn eventual_bytes(&self) -> u64 {
        let to_come = if let CauseKind::OptimizerState { to_come } = self.kind { to_come } else { 0 };
        self.bytes.saturating_add(to_come)
    }

    pub(super) fn of(Claim { kind, rows, edits }: Claim, saves: Option<u64>, moment: &JobMoment) -> Self {
        let stacks = &moment.workload.stacks;
        let mut groups = moment.by_stack(&rows);
        // The line to change makes the results, and not the one that joins them at the end.
        if matches!(kind, CauseKind::GatheredOutputs { is_concatenated: false, .. }) {
            groups.retain(|_, rows| rows.len() > 1);
        }
        let mut by_stack: Vec<(u64, StackId)> =
            groups.into_iter().map(|(stack, rows)| (moment.bytes(&rows), stack)).collect();
        by_stack.sort();
        let main_stack = by_stack.iter().rev().map(|&(_, stack)| stack).find(|&stack| stacks.blame(stack).is_some());
        let tensors = rows.iter().filter_map(|&row| moment.sighting_or_like(row)).map(|seen| seen.tensor);
        let is_view = matches!(kind, CauseKind::SmallView { .. });
        let largest =
            tensors.filter(|tensor| is_view || tensor.whole_shape().is_some()).max_by_key(|tensor| tensor.size);
        Self {
            bytes: moment.bytes(&rows),
            refused: moment.failed.filter(|row| rows.contains(row)).map_or(0, |row| moment.row(row).size),
            saves,
            edits: edits.map(Arc::from),
            is_estimate: moment.failed.is_some() || moment.workload.ends_at_oom(),
            line: shared_line(&kind, &by_stack, stacks).or(main_stack.and_then(|stack| stacks.blame(stack))),
            holder: held_by::of_cause(&kind, &rows, moment),
            shape: largest.map(|tensor| tensor.shape.clone()),
            library: library(main_stack, moment),
            trains: !matches!(moment.activity, Some(Activity::Evaluation | Activity::Generation)),
            kind,
        }
    }
}

/// What a whole pass has left is from many lines of the model. The one to change is the innermost that led to nearly all of it.
fn shared_line(kind: &CauseKind, by_stack: &[(u64, StackId)], stacks: &Stacks) -> Option<LineId> {
    if !matches!(kind, CauseKind::KeptGraph { .. } | CauseKind::KeptTraceback { .. } | CauseKind::UnfrozenModel) {
        return None;
    }
    let lines = |stack: StackId| stacks.user_lines(stack);
    let bytes_through = |wanted: Option<LineId>| {
        let through =
            by_stack.iter().filter(|&&(_, stack)| lines(stack).any(|line| wanted.is_none_or(|wanted| line == wanted)));
        through.map(|&(bytes, _)| bytes).fold(0, u64::saturating_add)
    };
    let (all, &(_, largest)) = (bytes_through(None), by_stack.last()?);
    let is_in_model = |line: LineId| stacks.function(line) == "forward";
    lines(largest).find(|&line| !is_in_model(line) && bytes_through(Some(line)) >= all - all / 10)
}

/// By the stack that made it, and that of the running pass. Weights, for one, are made before any `Trainer` is.
fn library(stack: Option<StackId>, moment: &JobMoment) -> Library {
    let stacks = [stack, moment.current_pass().map(|pass| pass.entry)];
    Library::of(|part| stacks.iter().flatten().any(|&stack| moment.passes_through(stack, part)))
}

impl Library {
    /// `passes_through` tells whether some frame's path has that part.
    pub(super) fn of(passes_through: impl Fn(&str) -> bool) -> Self {
        if passes_through("transformers/trainer.py") || passes_through("transformers/trainer_") {
            Self::Trainer
        } else if passes_through("/transformers/") {
            Self::Transformers
        } else {
            Self::PyTorch
        }
    }
}
