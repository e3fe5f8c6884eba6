// Gathering shifted copies of a tensor into the channels of another, and the transpose of that.
//
// `Placement` describes the map. OUTER and INNER are the types. Every tensor has three spatial
// axes here, and the outer one is already cut to its window.

// Shifts `step` apart on one spatial axis, `pitch` apart on the inner axis that holds them.
struct Tap { Divisor count, pitch; int64 step; };

// The batch or the channels: `outer` real ones in each run of `period`, for each of `shifts`.
struct Lead {
    Divisor period;
    int64 shifts, outer, outer_stride, inner_stride;
    Tap taps[3];
};

struct Spatial { Divisor step; int64 start, outer, inner, outer_stride, inner_stride; };

struct Args {
    OUTER* outer;
    INNER* inner;
    const OUTER* bias;  // or null
    double alpha, beta;
    int64 threads, rectify;
    Divisor grid[4];  // threads along the channels, the columns, the rows and the planes
    Lead batch, channels;
    Spatial axes[3];
};

struct Cell { unsigned channel, at[3], sample; };

template <class Index> INLINE Cell locate(const Args& a, Index index) {
    Cell cell;
    cell.channel = unsigned(a.grid[0].split(index));
#pragma unroll
    for (int k = 2; k >= 0; --k) cell.at[k] = unsigned(a.grid[3 - k].split(index));
    cell.sample = unsigned(index);
    return cell;
}

INLINE Cell cell_of(const Args& a, int64 index) {
    return a.threads >> 31 ? locate(a, index) : locate(a, unsigned(index));
}

// How far inner index `index` of a lead axis is shifted along spatial axis k.
INLINE unsigned shift(const Lead& lead, int k, unsigned index) {
    const Tap& tap = lead.taps[k];
    tap.pitch.split(index);
    return tap.count.split(index) * unsigned(tap.step);
}

#if GATHER

// A thread writes WIDTH channels in each of ROWS rows, and works out where they come from once.
// Positions are unsigned, so that one comparison finds those before an axis and those past it.
extern "C" __global__ void __launch_bounds__(256) fold(Args a) {
    if (thread_index() >= a.threads) return;
    Cell cell = cell_of(a, thread_index());
    cell.channel *= WIDTH;
    cell.at[1] *= ROWS;

    unsigned round = cell.sample, sample = a.batch.period.split(round), centre[3];
    bool present = round < unsigned(a.batch.shifts) && sample < unsigned(a.batch.outer);
    INNER* target = a.inner + cell.sample * a.batch.inner_stride + cell.channel * a.channels.inner_stride;
#pragma unroll
    for (int k = 0; k < 3; ++k) {
        const Spatial& axis = a.axes[k];
        centre[k] = unsigned(axis.start) + cell.at[k] * unsigned(axis.step.size) + shift(a.batch, k, cell.sample);
        target += cell.at[k] * axis.inner_stride;
    }

    const Spatial& down = a.axes[1];
    Vector<INNER, WIDTH> rows[ROWS];
#pragma unroll
    for (int j = 0; j < WIDTH; ++j) {
        unsigned turn = cell.channel + j, channel = a.channels.period.split(turn), at[3];
#pragma unroll
        for (int k = 0; k < 3; ++k) at[k] = centre[k] + shift(a.channels, k, cell.channel + j);
        bool real = present && turn < unsigned(a.channels.shifts) && channel < unsigned(a.channels.outer) &&
                    at[0] < unsigned(a.axes[0].outer) && at[2] < unsigned(a.axes[2].outer);
        unsigned height = real ? unsigned(down.outer) : 0;
        const OUTER* source = a.outer + sample * a.batch.outer_stride + channel * a.channels.outer_stride +
                              at[0] * a.axes[0].outer_stride + at[2] * a.axes[2].outer_stride +
                              int(at[1]) * down.outer_stride;
#pragma unroll
        for (int i = 0; i < ROWS; ++i) {
            OUTER value = {};
            if (at[1] + i * unsigned(down.step.size) < height) value = *source;
            if constexpr (sizeof(INNER) == sizeof(OUTER)) memcpy(&rows[i].at[j], &value, sizeof value);
            else rows[i].at[j] = narrow<INNER>(widen(value));
            source += down.step.size * down.outer_stride;
        }
    }
#pragma unroll
    for (int i = 0; i < ROWS; ++i)
        if (cell.at[1] + i < unsigned(down.inner)) store(target + i * down.inner_stride, rows[i]);
}

#else

typedef decltype(widen(OUTER()) + widen(INNER())) Math;

// The sum of the inner elements that stand for position `at`, over the spatial axes from K on.
template <int K> INLINE Math total(const Args& a, const INNER* source, const unsigned (&at)[3]) {
    if constexpr (K == 3) {
        return widen(*source);
    } else {
        const Spatial& axis = a.axes[K];
        const Tap& tap = a.channels.taps[K];
        Math sum = 0;
        unsigned rest = at[K];
#pragma unroll 1
        for (int t = 0; t < int(tap.count.size); ++t, rest -= unsigned(tap.step)) {
            unsigned index = rest;
            if (int(rest) >= 0 && !axis.step.split(index) && index < unsigned(axis.inner))
                sum += total<K + 1>(a, source + index * axis.inner_stride, at);
            source += tap.pitch.size * a.channels.inner_stride;
        }
        return sum;
    }
}

// A thread writes one outer element. Neighbours take the channels first, as they lie in `inner`.
extern "C" __global__ void __launch_bounds__(256) fold(Args a) {
    if (thread_index() >= a.threads) return;
    Cell cell = cell_of(a, thread_index());

    Math sum = 0;
#pragma unroll 1
    for (unsigned round = 0; round < unsigned(a.batch.shifts); ++round) {
        unsigned sample = round * unsigned(a.batch.period.size) + cell.sample, at[3];
#pragma unroll
        for (int k = 0; k < 3; ++k) at[k] = cell.at[k] - unsigned(a.axes[k].start) - shift(a.batch, k, sample);
        sum += total<0>(a, a.inner + sample * a.batch.inner_stride + cell.channel * a.channels.inner_stride, at);
    }

    OUTER* target = a.outer + cell.sample * a.batch.outer_stride + cell.channel * a.channels.outer_stride;
#pragma unroll
    for (int k = 0; k < 3; ++k) target += cell.at[k] * a.axes[k].outer_stride;
    sum *= Math(a.alpha);
    if (a.beta != 0) sum += Math(a.beta) * widen(*target);
    if (a.bias) sum += widen(a.bias[cell.channel]);
    *target = narrow<OUTER>(a.rectify ? relu(sum) : sum);
}

#endif
