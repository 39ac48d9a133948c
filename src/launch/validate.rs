//! Checks a launch's arguments as GraphEngine does, and in the same order.

use std::borrow::Cow;

use super::Rejection;
use crate::heap::Heap;
use crate::workload::{Arg, BufferId, Kernel, KernelKind, Launch, Op, OpForm, Task, TaskKernel};

const GRAIN: u64 = 32;

/// The tasks to run, if the launch suits the op.
pub fn tasks<'a>(op: &'a Op, launch: &Launch, heap: &Heap) -> Result<Cow<'a, [Task]>, Rejection> {
    match &op.form {
        OpForm::Static { inputs, outputs, tasks } => {
            input_count(launch, inputs.len())?;
            if let Some(ShortBuffer { index, size, expected }) = first_too_short(&launch.inputs, inputs, heap) {
                return Err(Rejection::InputSize { index, size, expected });
            }
            output_count(launch, outputs.len())?;
            if let Some(ShortBuffer { index, size, expected }) = first_too_short(&launch.outputs, outputs, heap) {
                return Err(Rejection::OutputSize { index, size, expected });
            }
            Ok(tasks.into())
        }
        &OpForm::Dynamic { inputs, outputs, kernel, value } => {
            if launch.input_shapes.len() != launch.inputs.len() {
                return Err(Rejection::InputShapes { given: launch.input_shapes.len(), expected: launch.inputs.len() });
            }
            if launch.output_shapes.len() != launch.outputs.len() {
                return Err(Rejection::OutputShapes {
                    given: launch.output_shapes.len(),
                    expected: launch.outputs.len(),
                });
            }
            input_count(launch, inputs)?;
            output_count(launch, outputs)?;
            let shapes: Vec<&[u64]> =
                launch.input_shapes.iter().chain(&launch.output_shapes).map(Vec::as_slice).collect();
            let kernel = sized(kernel, value, &shapes).ok_or(Rejection::BadShape)?;
            let args = (0..inputs).map(Arg::Input).chain((0..outputs).map(Arg::Output)).collect();
            Ok(vec![Task { kernel: TaskKernel::BuiltIn(kernel), args }].into())
        }
    }
}

fn input_count(launch: &Launch, expected: usize) -> Result<(), Rejection> {
    let given = launch.inputs.len();
    if given == expected { Ok(()) } else { Err(Rejection::InputCount { given, expected }) }
}

fn output_count(launch: &Launch, expected: usize) -> Result<(), Rejection> {
    let given = launch.outputs.len();
    if given == expected { Ok(()) } else { Err(Rejection::OutputCount { given, expected }) }
}

/// A buffer that is smaller than its op expects.
struct ShortBuffer {
    index: usize,
    size: u64,
    expected: u64,
}

/// The original's slack lets a buffer through that is up to 63 bytes short.
fn first_too_short(buffers: &[BufferId], expected: &[u64], heap: &Heap) -> Option<ShortBuffer> {
    for (index, (&buffer, &expected)) in buffers.iter().zip(expected).enumerate() {
        let size = heap.buffer(buffer).requested;
        if size.div_ceil(GRAIN).saturating_add(1).saturating_mul(GRAIN) < expected {
            return Some(ShortBuffer { index, size, expected });
        }
    }
    None
}

fn sized(kind: KernelKind, value: f32, shapes: &[&[u64]]) -> Option<Kernel> {
    let mut counts = shapes.iter().map(|shape| shape.iter().copied().fold(1, u64::saturating_mul));
    let n = counts.next().filter(|&first| counts.all(|count| count == first));
    Some(match (kind, shapes) {
        (KernelKind::Noop, _) => Kernel::Noop,
        (KernelKind::Fill, _) => Kernel::Fill { n: n?, value },
        (KernelKind::Copy, _) => Kernel::Copy { n: n? },
        (KernelKind::Add, _) => Kernel::Add { n: n? },
        (KernelKind::Relu, _) => Kernel::Relu { n: n? },
        (KernelKind::Matmul, &[&[m, k], &[inner, n], result]) if inner == k && result == [m, n] => {
            Kernel::Matmul { m, n, k }
        }
        (KernelKind::Matmul, _) => return None,
    })
}
