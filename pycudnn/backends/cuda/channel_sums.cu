// Sums an (outer, channels, inner) array of SOURCE over its first and last axis, into a
// (gridDim.y, channels) array of TARGET: each row of blocks sums its own share.

struct Args {
    const SOURCE* source;
    TARGET* target;
    double alpha, beta;
    int64 count;  // outer * inner
    int64 channels;
    int64 side;  // channels to a block
    Divisor inner;
};

typedef decltype(widen(SOURCE())) Math;

template <class Index> INLINE Math share(const Args& a, int64 channel, int64 start, int64 step) {
    Math sum = 0;
    for (int64 first = start; first < a.count; first += 64 * step) {
        Math run = 0;  // short runs keep the rounding error of a long sum small
#pragma unroll 8
        for (int k = 0; k < 64; ++k) {
            if (first + k * step >= a.count) continue;
            Index outer = Index(first + k * step);
            Index inner = a.inner.split(outer);
            run += widen(a.source[(outer * a.channels + channel) * a.inner.size + inner]);
        }
        sum += run;
    }
    return sum;
}

extern "C" __global__ void __launch_bounds__(256) channel_sums(Args a) {
    __shared__ Math sums[256];
    int side = int(a.side), lanes = 256 / side, lane = threadIdx.x / side;
    int64 channel = int64(blockIdx.x) * side + threadIdx.x % side;
    int64 start = int64(blockIdx.y) * lanes + lane, step = int64(gridDim.y) * lanes;
    Math sum = 0;
    if (lane < lanes && channel < a.channels)
        sum = a.count >> 31 ? share<int64>(a, channel, start, step)
                            : share<unsigned>(a, channel, start, step);
    sums[threadIdx.x] = sum;
    __syncthreads();
    if (lane > 0 || channel >= a.channels) return;
    for (int other = 1; other < lanes; ++other) sum += sums[other * side + threadIdx.x];
    TARGET* target = a.target + blockIdx.y * a.channels + channel;
    sum *= Math(a.alpha);
    *target = narrow<TARGET>(a.beta != 0 ? sum + Math(a.beta) * widen(*target) : sum);
}
