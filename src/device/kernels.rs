//! The kernels in Rust. They give the same bits as `assets/kernels.cu`, so a change here is a change there.

use crate::workload::Kernel;

/// In each block of a launch. One thread writes one result.
pub const THREADS: u64 = 256;

/// Processors disagree about which NaN a sum gives, so every sum gives this one.
const NAN: f32 = f32::from_bits(0x7fff_ffff);

pub fn blocks_for(kernel: Kernel) -> u64 {
    kernel.results().div_ceil(THREADS).max(1)
}

/// The floats that it reads and writes, and its multiplications.
pub fn work_of(kernel: Kernel) -> u64 {
    let products = if let Kernel::Matmul { k, .. } = kernel { kernel.results().saturating_mul(k) } else { 0 };
    kernel.extents().into_iter().fold(products, u64::saturating_add)
}

pub fn compute(kernel: Kernel, sources: &[Vec<f32>]) -> Vec<f32> {
    let infer = |sum: f32| if sum.is_nan() { NAN } else { sum };
    match kernel {
        Kernel::Fill { n, value } => vec![value; n as usize],
        Kernel::Copy { .. } => sources[0].clone(),
        Kernel::Add { .. } => sources[0].iter().zip(&sources[1]).map(|(a, b)| infer(a + b)).collect(),
        Kernel::Relu { .. } => sources[0].iter().map(|&x| if x > 0.0 { x } else { 0.0 }).collect(),
        Kernel::Matmul { n, k, .. } if kernel.results() > 0 => {
            let n = n as usize;
            let k = k as usize;
            let mut results = vec![0.0; kernel.results() as usize];
            // Row by row, which is quick, and still adds each result's terms in the order of k.
            for (index, sums) in results.chunks_mut(n).enumerate() {
                for (a, row) in sources[0][index * k..][..k].iter().zip(sources[1].chunks(n)) {
                    for (sum, b) in sums.iter_mut().zip(row) {
                        *sum += a * b;
                    }
                }
            }
            results.into_iter().map(infer).collect()
        }
        Kernel::Matmul { .. } | Kernel::Noop => Vec::new(),
    }
}
