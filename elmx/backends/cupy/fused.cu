// The fused products; HiddenProducts in backends/base.py defines what they compute.
//
// cuda_source.py puts these before this file: the element type T, the function activate(T), and VECTOR_TILE.
// No kernel uses shared memory, a barrier or an atomic. So results do not depend on scheduling, and a loop over
// the thread indices on a CPU computes the same.

typedef long long Index;  // arrays can exceed 2^31 elements

// One 16-byte load.
constexpr int QUAD = 16 / sizeof(T);
struct alignas(16) Quad { T values[QUAD]; };

// A thread evaluates LEFT_TILE x RIGHT_TILE activations at a time, in registers.
constexpr int LEFT_TILE = QUAD, RIGHT_TILE = 2 * QUAD;

template <int COUNT> __device__ inline void load(T (&values)[COUNT], const T* __restrict__ address) {
    #pragma unroll
    for (int start = 0; start < COUNT; start += QUAD) {
        const Quad quad = *reinterpret_cast<const Quad*>(address + start);
        #pragma unroll
        for (int lane = 0; lane < QUAD; ++lane) values[start + lane] = quad.values[lane];
    }
}

// tile[i][j] = activate(sum over k of left[k, i] * right[k, j]). The pitches are the matrices' row lengths.
__device__ inline void evaluate_tile(
    T (&tile)[LEFT_TILE][RIGHT_TILE],
    const T* __restrict__ left, Index left_pitch,
    const T* __restrict__ right, Index right_pitch,
    int feature_count
) {
    T a[LEFT_TILE], b[RIGHT_TILE];
    load(a, left);
    load(b, right);
    #pragma unroll
    for (int i = 0; i < LEFT_TILE; ++i)
        #pragma unroll
        for (int j = 0; j < RIGHT_TILE; ++j) tile[i][j] = a[i] * b[j];
    #pragma unroll 2
    for (int feature = 1; feature < feature_count; ++feature) {
        load(a, left += left_pitch);
        load(b, right += right_pitch);
        #pragma unroll
        for (int i = 0; i < LEFT_TILE; ++i)
            #pragma unroll
            for (int j = 0; j < RIGHT_TILE; ++j) tile[i][j] += a[i] * b[j];
    }
    #pragma unroll
    for (int i = 0; i < LEFT_TILE; ++i)
        #pragma unroll
        for (int j = 0; j < RIGHT_TILE; ++j) tile[i][j] = activate(tile[i][j]);
}

__device__ inline Index get_thread_index() { return Index(blockIdx.x) * blockDim.x + threadIdx.x; }

// partials[s, q, i] = sum over the j in split s of activate(left[:, i] . right[:, j]) * vectors[q, j].
// With rows on the left and nodes on the right this multiplies by H. Exchanged, it multiplies by the transpose.
extern "C" __global__ void elmx_multiply(
    const T* __restrict__ left, const T* __restrict__ right, const T* __restrict__ vectors,
    double* __restrict__ partials,
    Index feature_count, Index left_count, Index right_count, Index vector_count,
    Index split_count, Index split_length
) {
    const Index thread = get_thread_index(), tile_count = left_count / LEFT_TILE;
    const Index first = thread % tile_count * LEFT_TILE, split = thread / tile_count % split_count;
    const Index first_vector = thread / tile_count / split_count * VECTOR_TILE;
    if (first_vector >= vector_count) return;

    T totals[VECTOR_TILE][LEFT_TILE] = {};
    const Index stop = (split + 1) * split_length < right_count ? (split + 1) * split_length : right_count;
    for (Index start = split * split_length; start < stop; start += RIGHT_TILE) {
        T tile[LEFT_TILE][RIGHT_TILE], factors[RIGHT_TILE];
        evaluate_tile(tile, left + first, left_count, right + start, right_count, int(feature_count));
        #pragma unroll
        for (int q = 0; q < VECTOR_TILE; ++q) {
            const Index vector = first_vector + q < vector_count ? first_vector + q : first_vector;
            load(factors, vectors + vector * right_count + start);
            #pragma unroll
            for (int i = 0; i < LEFT_TILE; ++i) {
                T sum = tile[i][0] * factors[0];  // a sum for each tile rounds less than one long sum
                #pragma unroll
                for (int j = 1; j < RIGHT_TILE; ++j) sum += tile[i][j] * factors[j];
                totals[q][i] += sum;
            }
        }
    }
    #pragma unroll
    for (int q = 0; q < VECTOR_TILE; ++q)
        #pragma unroll
        for (int i = 0; i < LEFT_TILE; ++i)
            if (first_vector + q < vector_count)
                partials[(split * vector_count + first_vector + q) * left_count + first + i] = double(totals[q][i]);
}

// From the partial outputs of elmx_multiply: weighted[q, i] = w r, with r = output + intercept - target and
// w = row_scales^2. Each of lane_count threads per vector stores its part of sum(w r) and sum(w r^2) in sums.
extern "C" __global__ void elmx_weight_residuals(
    const double* __restrict__ partials, const T* __restrict__ intercept, const T* __restrict__ targets,
    const T* __restrict__ row_scales, T* __restrict__ weighted, double* __restrict__ sums,
    Index has_targets, Index row_count, Index row_pitch, Index vector_count, Index split_count, Index lane_count
) {
    const Index lane = get_thread_index() % lane_count, vector = get_thread_index() / lane_count;
    if (vector >= vector_count) return;
    double residual_sum = 0, square_sum = 0;
    for (Index row = lane; row < row_pitch; row += lane_count) {
        double residual = 0, weight = 0;
        if (row < row_count) {
            residual = double(intercept[vector]) - (has_targets ? double(targets[vector * row_count + row]) : 0);
            for (Index split = 0; split < split_count; ++split)
                residual += partials[(split * vector_count + vector) * row_pitch + row];
            weight = double(row_scales[row] * row_scales[row]);
        }
        weighted[vector * row_pitch + row] = T(weight * residual);
        residual_sum += weight * residual;
        square_sum += weight * residual * residual;
    }
    sums[2 * vector * lane_count + lane] = residual_sum;
    sums[(2 * vector + 1) * lane_count + lane] = square_sum;
}

// buckets[j, b] = sum over the rows i = b, b + bucket_count, ... of row_scales[i] * H[i, j].
extern "C" __global__ void elmx_sketch(
    const T* __restrict__ features, const T* __restrict__ weights, const T* __restrict__ row_scales,
    T* __restrict__ buckets,
    Index feature_count, Index row_count, Index node_count, Index bucket_count
) {
    const Index thread = get_thread_index(), tile_count = bucket_count / LEFT_TILE;
    const Index bucket = thread % tile_count * LEFT_TILE, node = thread / tile_count * RIGHT_TILE;
    if (node >= node_count) return;

    Quad totals[RIGHT_TILE] = {};
    for (Index row = bucket; row < row_count; row += bucket_count) {
        T tile[LEFT_TILE][RIGHT_TILE], scales[LEFT_TILE];
        evaluate_tile(tile, features + row, row_count, weights + node, node_count, int(feature_count));
        load(scales, row_scales + row);
        #pragma unroll
        for (int i = 0; i < LEFT_TILE; ++i)
            #pragma unroll
            for (int j = 0; j < RIGHT_TILE; ++j) totals[j].values[i] += scales[i] * tile[i][j];
    }
    #pragma unroll
    for (int j = 0; j < RIGHT_TILE; ++j)
        *reinterpret_cast<Quad*>(buckets + (node + j) * bucket_count + bucket) = totals[j];
}
