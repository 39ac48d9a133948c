//! An op's tasks as they are written, and what is checked of them as they are read.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::syntax::{Sizes, is_default};
use crate::base::shorten;
use crate::workload::{Arg, DeclaredKernel, Kernel, KernelKind, Op, OpForm, Task, TaskKernel};

#[derive(Deserialize, Serialize)]
#[serde(rename = "Task", deny_unknown_fields)]
pub struct WrittenTask {
    kernel: WrittenKernel,
    #[serde(default)]
    pub args: Vec<Arg>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename = "Kernel", deny_unknown_fields)]
enum WrittenKernel {
    Fill {
        n: u64,
        value: f32,
    },
    Copy {
        n: u64,
    },
    Add {
        n: u64,
    },
    Relu {
        n: u64,
    },
    Matmul {
        m: u64,
        n: u64,
        k: u64,
    },
    Noop,
    Declared {
        name: Box<str>,
        #[serde(default, skip_serializing_if = "is_default")]
        reads: Sizes,
        #[serde(default, skip_serializing_if = "is_default")]
        writes: Sizes,
    },
}

impl WrittenTask {
    pub fn of(task: &Task) -> Self {
        let kernel = match &task.kernel {
            &TaskKernel::BuiltIn(kernel) => match kernel {
                Kernel::Fill { n, value } => WrittenKernel::Fill { n, value },
                Kernel::Copy { n } => WrittenKernel::Copy { n },
                Kernel::Add { n } => WrittenKernel::Add { n },
                Kernel::Relu { n } => WrittenKernel::Relu { n },
                Kernel::Matmul { m, n, k } => WrittenKernel::Matmul { m, n, k },
                Kernel::Noop => WrittenKernel::Noop,
            },
            TaskKernel::Declared(kernel) => WrittenKernel::Declared {
                name: kernel.name.clone(),
                reads: Sizes(kernel.reads.clone()),
                writes: Sizes(kernel.writes.clone()),
            },
        };
        Self { kernel, args: task.args.clone() }
    }

    pub fn task(&self) -> Task {
        let kernel = match self.kernel {
            WrittenKernel::Fill { n, value } => TaskKernel::BuiltIn(Kernel::Fill { n, value }),
            WrittenKernel::Copy { n } => TaskKernel::BuiltIn(Kernel::Copy { n }),
            WrittenKernel::Add { n } => TaskKernel::BuiltIn(Kernel::Add { n }),
            WrittenKernel::Relu { n } => TaskKernel::BuiltIn(Kernel::Relu { n }),
            WrittenKernel::Matmul { m, n, k } => TaskKernel::BuiltIn(Kernel::Matmul { m, n, k }),
            WrittenKernel::Noop => TaskKernel::BuiltIn(Kernel::Noop),
            WrittenKernel::Declared { ref name, ref reads, ref writes } => {
                TaskKernel::Declared(Arc::new(DeclaredKernel {
                    name: name.clone(),
                    reads: reads.0.clone(),
                    writes: writes.0.clone(),
                }))
            }
        };
        Task { kernel, args: self.args.clone() }
    }

    /// The length of the name that it brings.
    pub fn name_length(&self) -> usize {
        if let WrittenKernel::Declared { name, .. } = &self.kernel { name.len() } else { 0 }
    }
}

/// What is wrong with an op, and the text to point at.
pub struct OpMistake {
    pub message: String,
    pub word: String,
}

/// Whether each task has the arguments that its kernel takes.
pub fn check(op: &Op) -> Result<(), OpMistake> {
    let (inputs, outputs, tasks) = match &op.form {
        OpForm::Dynamic { inputs, outputs, kernel, .. } => return check_built_in(*kernel, inputs + outputs),
        OpForm::Static { inputs, outputs, tasks } => (inputs, outputs, tasks),
    };
    for task in tasks {
        match &task.kernel {
            TaskKernel::BuiltIn(kernel) => check_built_in(kernel.kind(), task.args.len())?,
            TaskKernel::Declared(kernel) => {
                check_count(&kernel.name, kernel.reads.len(), kernel.writes.len(), task.args.len())?
            }
        }
        for &arg in &task.args {
            let (index, count, list) = match arg {
                Arg::Input(index) => (index, inputs.len(), "inputs"),
                Arg::Output(index) => (index, outputs.len(), "outputs"),
                Arg::Scratch(index) => (index, op.scratch.len(), "scratch"),
            };
            if index >= count {
                let message = format!("there is no {arg:?}: `{list}` has {count}, counted from 0");
                return Err(OpMistake { message, word: format!("{arg:?}") });
            }
        }
    }
    Ok(())
}

fn check_built_in(kind: KernelKind, given: usize) -> Result<(), OpMistake> {
    kind.sources().map_or(Ok(()), |reads| check_count(&format!("{kind:?}"), reads, 1, given))
}

fn check_count(name: &str, reads: usize, writes: usize, given: usize) -> Result<(), OpMistake> {
    if given == reads + writes {
        return Ok(());
    }
    let message =
        format!("{} takes {reads} to read and then {writes} to write, not {given} arguments", shorten(name, 60));
    Err(OpMistake { message, word: name.into() })
}
