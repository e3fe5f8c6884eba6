// Strided copy with cast, channel padding, scale-add, bias and ReLU.
//
// A thread moves a tile of ROWS x COLUMNS elements through its registers. Columns run along the
// target's fastest axis, so each row is one store. LOAD says how the source allows it to be read:
// by ROW, by COLUMN (which transposes), or by ELEMENT. SOURCE and TARGET are the types.

enum Load { ELEMENT, ROW, COLUMN };
constexpr int MAX_AXES = 10;

// What one step along an axis adds to each coordinate.
struct Step { int64 source, target, row, column, channel; };
struct Axis { Divisor tiles; Step step; };

struct Args {
    const SOURCE* source;
    TARGET* target;
    const TARGET* bias;  // or null
    double alpha, beta;
    int64 threads, rows, columns, source_channels, arithmetic, rectify, rank;
    Step down, across;  // inside a tile
    Axis axes[MAX_AXES];  // between tiles, fastest first
};

template <class Index> INLINE Step locate(const Args& a, Index index) {
    Step at = {};
#pragma unroll
    for (int k = 0; k < MAX_AXES; ++k) {
        if (k >= int(a.rank)) break;
        Index steps = a.axes[k].tiles.split(index);
        at.source += steps * a.axes[k].step.source;
        at.target += steps * a.axes[k].step.target;
        at.row += steps * a.axes[k].step.row;
        at.column += steps * a.axes[k].step.column;
        at.channel += steps * a.axes[k].step.channel;
    }
    return at;
}

template <class To, class From> INLINE void convert(To& to, From from) { to = narrow<To>(widen(from)); }
template <class Same> INLINE void convert(Same& to, Same from) { to = from; }

extern "C" __global__ void __launch_bounds__(256) strided_copy(Args a) {
    typedef decltype(widen(SOURCE()) + widen(TARGET())) Math;
    int64 index = thread_index();
    if (index >= a.threads) return;
    Step at = a.threads >> 31 ? locate(a, index) : locate(a, unsigned(index));
    if (at.row >= a.rows || at.column >= a.columns) return;

    const SOURCE* source = a.source + at.source;
    int rows = a.rows - at.row < ROWS ? int(a.rows - at.row) : ROWS;
    int64 remaining = a.source_channels - at.channel;
    int channels = remaining < 0 ? 0 : remaining < 64 ? int(remaining) : 64;
    int down = int(a.down.channel), across = int(a.across.channel);

    SOURCE tile[ROWS][COLUMNS];
    if (LOAD == COLUMN) {
#pragma unroll
        for (int j = 0; j < COLUMNS; ++j) {
            Vector<SOURCE, ROWS> column = {};
            if (j * across < channels) column = load<ROWS>(source + j * a.across.source);
#pragma unroll
            for (int i = 0; i < ROWS; ++i) tile[i][j] = column.at[i];
        }
    } else {
#pragma unroll
        for (int i = 0; i < ROWS; ++i) {
            const SOURCE* start = source + i * a.down.source;
            Vector<SOURCE, COLUMNS> row = {};
            if (LOAD == ROW && i < rows && i * down < channels) row = load<COLUMNS>(start);
#pragma unroll
            for (int j = 0; j < COLUMNS; ++j) {
                if (LOAD == ELEMENT && i < rows && i * down + j * across < channels)
                    row.at[j] = start[j * a.across.source];
                tile[i][j] = row.at[j];
            }
        }
    }

#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
        if (i >= rows) break;
        TARGET* target = a.target + at.target + i * a.down.target;
        Vector<TARGET, COLUMNS> row = {};
        if (a.arithmetic) {
            if (a.beta != 0) row = load<COLUMNS>(target);
#pragma unroll
            for (int j = 0; j < COLUMNS; ++j) {
                Math value = Math(a.alpha) * widen(tile[i][j]) + Math(a.beta) * widen(row.at[j]);
                if (a.bias) value += widen(a.bias[at.channel + i * down + j * across]);
                row.at[j] = narrow<TARGET>(a.rectify ? relu(value) : value);
            }
        } else {
#pragma unroll
            for (int j = 0; j < COLUMNS; ++j) convert(row.at[j], tile[i][j]);
        }
        store(target, row);
    }
}
