//! What `record` found when it searched a program for the holders of its tensors: names and shapes, and no values.

use super::{Role, StackId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SearchMoment {
    /// Just before an optimizer's first backward pass.
    Backward,
    /// Just after a dry run first took more than its card has.
    Full,
    /// At the last OOM.
    Oom,
    End,
}

#[derive(Clone, Debug)]
pub struct HolderSearch {
    pub moment: SearchMoment,
    /// How many requests were served after it.
    pub later_allocs: u64,
    /// Those that the optimizer made last had completed.
    pub step: Option<u64>,
    pub has_optimizer: bool,
    pub is_in_eval_mode: Option<bool>,
    pub holders: Vec<PythonHolder>,
    pub tensors: Vec<FoundTensor>,
    /// Those of large tensors other than weights, views and results that are gone among them.
    pub shapes: Vec<SeenShape>,
    /// Each that some weight has, on the GPU or not.
    pub weights: Vec<WeightShape>,
    /// How often the graphs that were reached had used the usual weight.
    pub calls_of_a_weight: u64,
    /// How many of those uses each depend on the one before, as in a recurrence.
    pub chained_calls: u64,
    /// It rises if the program updates by hand the weights that no optimizer steps.
    pub unstepped_writes: u64,
    /// The module whose weights take gradients that no optimizer uses.
    pub unfrozen: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HolderKind {
    Variable,
    Traceback,
    Garbage,
    /// Python has the tensor, but in no variable, as in a comprehension that is still running.
    Unnamed,
}

/// The expression through which a program reaches some tensors, such as `ckpt['model']`.
#[derive(Clone, Debug, PartialEq)]
pub struct PythonHolder {
    pub path: String,
    /// Whose local variable it starts at.
    pub function: Option<String>,
    /// Whether that is the user's code, and not a library's.
    pub is_users: bool,
    pub kind: HolderKind,
    /// Other expressions that reach its largest tensor.
    pub aliases: Vec<String>,
}

impl PythonHolder {
    pub fn variable(&self) -> &str {
        variable_of(&self.path)
    }
}

/// The name that an expression starts with.
pub fn variable_of(path: &str) -> &str {
    path.split(['.', '[']).next().unwrap_or(path)
}

#[derive(Clone, Debug, PartialEq)]
pub struct TensorShape {
    pub lengths: Vec<u64>,
    /// Such as `float32`.
    pub dtype: String,
    pub item_size: u64,
}

pub fn elements(lengths: &[u64]) -> u64 {
    lengths.iter().copied().fold(1, u64::saturating_mul)
}

/// A storage, and the tensor that sees most of it.
#[derive(Clone, Debug)]
pub struct FoundTensor {
    pub address: u64,
    pub size: u64,
    /// Of its block. It is noted only where the trace may lose that event.
    pub stack: StackId,
    /// An index of the search's holders.
    pub holder: usize,
    pub name: String,
    pub shape: TensorShape,
    /// How many of its bytes the program's tensors see.
    pub seen: u64,
    /// It rises with most writes in place.
    pub version: u64,
    /// If it is a weight, a gradient or an optimizer's state.
    pub role: Option<Role>,
    /// Whether a graph keeps it for a backward pass.
    pub is_saved: bool,
    /// Whether it serves only weights that no optimizer steps.
    pub is_needless: bool,
}

impl FoundTensor {
    /// Not that of a view of a part.
    pub fn whole_shape(&self) -> Option<&TensorShape> {
        (elements(&self.shape.lengths).saturating_mul(self.shape.item_size) == self.size).then_some(&self.shape)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShapeOrigin {
    Softmax,
    /// A batched one.
    MatrixProduct,
    Unknown,
}

#[derive(Clone, Debug)]
pub struct SeenShape {
    pub lengths: Vec<u64>,
    pub origin: ShapeOrigin,
}

#[derive(Clone, Debug)]
pub struct WeightShape {
    pub lengths: Vec<u64>,
    /// Whether such a weight is outside a model's numbered layers, or is its last matrix.
    pub is_outer: bool,
}
