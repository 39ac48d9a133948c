// One thread writes one result. These give the same bits as src/device/kernels.rs.
// After a change, run scripts/build-ptx.py.

// The tests compile this file as C for the host, with their own meaning of KERNEL.
#ifndef KERNEL
#define KERNEL extern "C" __global__
#endif

typedef unsigned long long count_t;

__device__ static count_t thread_index() { return (count_t)blockIdx.x * blockDim.x + threadIdx.x; }

// Processors disagree about which NaN a sum gives, so every sum gives this one.
__device__ static float settle(float sum) { return sum == sum ? sum : __int_as_float(0x7fffffff); }

KERNEL void vs_fill(unsigned *out, count_t n, count_t bits) {
    count_t i = thread_index();
    if (i < n) out[i] = (unsigned)bits;
}

KERNEL void vs_copy(const unsigned *x, unsigned *out, count_t n) {
    count_t i = thread_index();
    if (i < n) out[i] = x[i];
}

KERNEL void vs_add(const float *a, const float *b, float *out, count_t n) {
    count_t i = thread_index();
    if (i < n) out[i] = settle(a[i] + b[i]);
}

// On the bits, so that no compiler turns the comparison into a maximum with other rules for -0 and NaN.
KERNEL void vs_relu(const unsigned *x, unsigned *out, count_t n) {
    count_t i = thread_index();
    if (i < n) out[i] = x[i] <= 0x7f800000u ? x[i] : 0u;
}

KERNEL void vs_matmul(const float *a, const float *b, float *out, count_t m, count_t n, count_t k) {
    count_t i = thread_index();
    if (i >= m * n) return;
    count_t row = i / n, column = i % n;
    float sum = 0.0f;
#pragma unroll 1
    for (count_t x = 0; x < k; x++) sum += a[row * k + x] * b[x * n + column];
    out[i] = settle(sum);
}

KERNEL void vs_noop() {}
