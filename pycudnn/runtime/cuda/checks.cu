// The sweeps over a GPU's memory that verification needs. TYPE is the element type.

// Two boxes of one shape, with strides in bytes and the axes fastest first.
struct Pair { const char *first, *second; int64 sizes[5], first_strides[5], second_strides[5]; };

struct DotArgs { const Pair* pairs; double* sums; double alpha, beta; int64 pair_count, lanes; };

// `lanes` threads share a pair; each leaves its part of the sums of a*b and of its square.
extern "C" __global__ void dots(DotArgs a) {
    int64 thread = thread_index();
    if (thread >= a.pair_count * a.lanes) return;
    Pair pair = a.pairs[thread / a.lanes];
    int64 count = 1;
    for (int k = 0; k < 5; ++k) count *= pair.sizes[k];
    double sum = 0, squares = 0;
    for (int64 element = thread % a.lanes; element < count; element += a.lanes) {
        const char *first = pair.first, *second = pair.second;
        int64 rest = element;
#pragma unroll
        for (int k = 0; k < 5; ++k) {
            first += rest % pair.sizes[k] * pair.first_strides[k];
            second += rest % pair.sizes[k] * pair.second_strides[k];
            rest /= pair.sizes[k];
        }
        double product = double(widen(*(const TYPE*)first)) * double(widen(*(const TYPE*)second));
        sum += product;
        squares += product * product;
    }
    a.sums[2 * thread] = sum;
    a.sums[2 * thread + 1] = squares;
}

union Slot { int64 offset; double value; };
struct GatherArgs { const char* base; Slot* slots; double alpha, beta; int64 count; };

// Replaces each byte offset with the element that lies there.
extern "C" __global__ void gather(GatherArgs a) {
    int64 index = thread_index();
    if (index >= a.count) return;
    a.slots[index].value = double(widen(*(const TYPE*)(a.base + a.slots[index].offset)));
}

struct ScanArgs { const TYPE* values; int* found; double alpha, beta; int64 count; };

template <class T> INLINE bool written(T x) { return widen(x) - widen(x) == 0; }
INLINE bool written(int64 x) { return x >= 0; }

// A block looks at 16 elements for each of its threads.
extern "C" __global__ void find_unwritten(ScanArgs a) {
    int64 start = int64(blockIdx.x) * blockDim.x * 16 + threadIdx.x;
    bool good = true;
#pragma unroll
    for (int k = 0; k < 16; ++k) {
        int64 index = start + k * blockDim.x;
        good &= written(a.values[index < a.count ? index : 0]);
    }
    if (!good) *a.found = 1;
}
