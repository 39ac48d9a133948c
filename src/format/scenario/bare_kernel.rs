//! A typed launch may name a kernel where an op should be. This finds the op and the shapes that it means.

use super::requests::LatestRequests;
use super::squeeze;
use crate::base::FastMap;
use crate::workload::{BufferId, FLOAT, KernelKind, Launch, Op, OpForm, Step, Stream};

/// Not 0, so that what it writes can be told from what was there.
const FILL_VALUE: f32 = 1.0;

#[derive(Default)]
pub struct BareKernels {
    requests: LatestRequests,
    /// For each op that is loaded, whether it is just the kernel that it is called after.
    is_plain: FastMap<String, bool>,
    steps_read: usize,
}

/// With its stream, which follows an `@` unless it is 0.
fn kernel_called(name: &str) -> Option<(KernelKind, Stream)> {
    let (name, stream) = name.split_once('@').unwrap_or((name, "0"));
    let kind = KernelKind::ALL.into_iter().find(|kind| squeeze(&format!("{kind:?}")) == squeeze(name))?;
    Some((kind, Stream(stream.parse().ok()?)))
}

/// An op has one stream, so a kernel is an op of another name on each.
pub fn on_stream(kernel: &str, stream: Stream) -> Result<Box<str>, String> {
    match kernel_called(kernel) {
        Some((_, own)) if own == stream => Ok(kernel.into()),
        Some((_, Stream(0))) => Ok(format!("{kernel}@{stream}").into()),
        _ => Err("an op runs on the stream that it was loaded on; only a kernel, such as fill, takes stream=".into()),
    }
}

impl BareKernels {
    /// Gives a launch of a kernel its shapes, and returns the op to load if none has that name.
    pub fn complete(&mut self, launch: &mut Launch, steps: &[Step]) -> Result<Option<Op>, String> {
        let Some((kernel, stream)) = kernel_called(&launch.op) else { return Ok(None) };
        self.read(steps);
        let loaded = self.is_plain.get(&*launch.op).copied();
        if loaded == Some(false) {
            return Ok(None);
        }
        let inputs = launch.inputs.len();
        let outputs = launch.outputs.len();
        if let Some(sources) = kernel.sources().filter(|&sources| (inputs, outputs) != (sources, 1)) {
            let example = ["", " x", " x w"][sources];
            return Err(format!("{0} takes {sources} to read and 1 to write: launch {0}{example} -> y", launch.op));
        }
        if launch.input_shapes.is_empty() && launch.output_shapes.is_empty() {
            let floats = |buffer: &BufferId| self.requests.of(*buffer, steps).map(|request| request.size / FLOAT);
            // A name that no step allocates is reported by the caller.
            if let Some(floats) = launch.inputs.iter().chain(&launch.outputs).map(floats).collect::<Option<Vec<_>>>() {
                launch.input_shapes = shapes(kernel, &floats)?;
                launch.output_shapes = launch.input_shapes.split_off(inputs);
            }
        }
        self.is_plain.insert(launch.op.to_string(), true);
        let value = if kernel == KernelKind::Fill { FILL_VALUE } else { 0.0 };
        let form = OpForm::Dynamic { inputs, outputs, kernel, value };
        Ok(loaded.is_none().then(|| Op { name: launch.op.clone(), stream, scratch: Vec::new(), form }))
    }

    fn read(&mut self, steps: &[Step]) {
        for step in &steps[self.steps_read..] {
            if let Step::Load(op) = step {
                let is_plain = matches!(op.form, OpForm::Dynamic { kernel, .. } if kernel_called(&op.name) == Some((kernel, op.stream)));
                self.is_plain.insert(op.name.to_string(), is_plain);
            }
        }
        self.steps_read = steps.len();
    }
}

/// One for each argument, given how many floats each holds.
fn shapes(kernel: KernelKind, floats: &[u64]) -> Result<Vec<Vec<u64>>, String> {
    let (KernelKind::Matmul, &[left, right, result]) = (kernel, floats) else {
        let least = floats.iter().copied().min().unwrap_or(0);
        return Ok(vec![vec![least]; floats.len()]);
    };
    // They hold m×k, k×n and m×n.
    let k = ((u128::from(left) * u128::from(right) / u128::from(result.max(1))).isqrt() as u64).max(1);
    let m = left / k;
    let n = right / k;
    if m * k != left || n * k != right || m.checked_mul(n) != Some(result) {
        return Err(format!(
            "no matrices of {left}, {right} and {result} floats can be multiplied; give input_shapes and output_shapes"
        ));
    }
    Ok(vec![vec![m, k], vec![k, n], vec![m, n]])
}
