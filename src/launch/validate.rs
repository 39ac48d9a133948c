//! The original's checks of a launch's arguments, in its order.

use std::borrow::Cow;

use super::Rejection;
use crate::heap::Heap;
use crate::workload::{Arg, BufferId, Kernel, KernelKind, Launch, Op, OpForm, Task};

const GRAIN: u64 = 32;

/// The tasks to run, if the launch suits the op.
pub fn tasks<'a>(op: &'a Op, launch: &Launch, heap: &Heap) -> Result<Cow<'a, [Task]>, Rejection> {
    let same = |given: usize, expected: usize, rejection: fn(usize, usize) -> Rejection| {
        if given == expected { Ok(()) } else { Err(rejection(given, expected)) }
    };
    let input_count =
        |expected| same(launch.inputs.len(), expected, |given, expected| Rejection::InputCount { given, expected });
    let output_count =
        |expected| same(launch.outputs.len(), expected, |given, expected| Rejection::OutputCount { given, expected });
    match &op.form {
        OpForm::Static { inputs, outputs, tasks } => {
            input_count(inputs.len())?;
            if let Some((index, size, expected)) = first_too_short(&launch.inputs, inputs, heap) {
                return Err(Rejection::InputSize { index, size, expected });
            }
            output_count(outputs.len())?;
            if let Some((index, size, expected)) = first_too_short(&launch.outputs, outputs, heap) {
                return Err(Rejection::OutputSize { index, size, expected });
            }
            Ok(tasks.into())
        }
        &OpForm::Dynamic { inputs, outputs, kernel, value } => {
            same(launch.input_shapes.len(), launch.inputs.len(), |given, expected| Rejection::InputShapes {
                given,
                expected,
            })?;
            same(launch.output_shapes.len(), launch.outputs.len(), |given, expected| Rejection::OutputShapes {
                given,
                expected,
            })?;
            input_count(inputs)?;
            output_count(outputs)?;
            let shapes: Vec<&[u64]> =
                launch.input_shapes.iter().chain(&launch.output_shapes).map(Vec::as_slice).collect();
            let kernel = sized(kernel, value, &shapes).ok_or(Rejection::BadShape)?;
            let args = (0..inputs).map(Arg::Input).chain((0..outputs).map(Arg::Output)).collect();
            Ok(vec![Task { kernel, args }].into())
        }
    }
}

/// The original's slack lets a buffer through that is up to 63 bytes short.
fn first_too_short(buffers: &[BufferId], expected: &[u64], heap: &Heap) -> Option<(usize, u64, u64)> {
    let sizes = buffers
        .iter()
        .zip(expected)
        .enumerate()
        .map(|(index, (&buffer, &expected))| (index, heap.buffer(buffer).requested, expected));
    sizes
        .into_iter()
        .find(|&(_, size, expected)| size.div_ceil(GRAIN).saturating_add(1).saturating_mul(GRAIN) < expected)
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
