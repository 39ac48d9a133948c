//! What a block is for, and what a program itself told `record` of that.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    Weights,
    Optimizer,
    Gradients,
    /// A library's scratch, such as cuBLAS's.
    Workspace,
    #[default]
    Unknown,
    /// What a forward pass keeps: for the backward pass, or as a cache or a result.
    Activations,
    Temporaries,
}

impl Role {
    /// From the steadiest to the most fleeting.
    pub const ALL: [Self; 7] = [
        Self::Weights,
        Self::Optimizer,
        Self::Gradients,
        Self::Workspace,
        Self::Unknown,
        Self::Activations,
        Self::Temporaries,
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|role| role.name() == name)
    }

    /// In JSON, and in `record`'s notes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Weights => "weights",
            Self::Optimizer => "optimizer",
            Self::Gradients => "gradients",
            Self::Workspace => "workspace",
            Self::Unknown => "unknown",
            Self::Activations => "activations",
            Self::Temporaries => "temporaries",
        }
    }
}

/// The program's real parameters, gradients and optimizer state, when its snapshot was saved.
#[derive(Clone, Debug, Default)]
pub struct Census {
    /// Whether the program may have had more. A live file goes on after its census.
    pub is_partial: bool,
    /// By address.
    pub tensors: BTreeMap<u64, NotedTensor>,
    /// The bytes of the weights that get gradients.
    pub trained: u64,
    /// The class of the optimizer, if the program has one.
    pub optimizer: Option<String>,
    /// What that optimizer's state comes to once it has stepped, if its class is known.
    pub full_state: Option<u64>,
    pub methods: Vec<ForwardMethod>,
}

#[derive(Clone, Debug)]
pub struct NotedTensor {
    pub role: Role,
    pub name: Option<String>,
}

/// A module's `forward`. A stack has only the function's name, and not its class.
#[derive(Clone, Debug)]
pub struct ForwardMethod {
    pub file: String,
    pub lines: RangeInclusive<u32>,
    pub name: String,
}
