#include "matmul.h"

#include "narrow.h"

template void multiply_in_tiles<Float32>(const Product&, int64_t, Range, bool);

namespace {

// A tile's sums, one row of the right operand and one broadcast must fit in the vector registers.
#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int WIDEST = 5;
constexpr int TALLEST[] = {0, 6, 6, 6, 6, 5};
#else
constexpr int WIDEST = 2;
constexpr int TALLEST[] = {0, 6, 6};
#endif
constexpr int MOST_ROWS = 6;
// A block of the right operand stays in the first-level cache, and one of the left in the second.
constexpr int64_t BLOCK_DEPTH = WIDEST > 2 ? 128 : 256, BLOCK_ROWS = 240, SHALLOW = 4;

int64_t panel_width(int64_t columns) {
    const int64_t vectors = parts(columns, LANES);
    return WIDEST > 4 && vectors % 4 == 0 ? 4 : parts(vectors, parts(vectors, WIDEST));
}

struct Tile {
    Left a;
    const float* b;
    int64_t b_stride, depth;
    const float* start;
    int64_t start_stride;
    float* out;
    int64_t out_stride;
    // One line is prefetched at each k, for a tile to come.
    const float* ahead = nullptr;
    int64_t ahead_stride = 0;
};

template <int ROWS, int WIDTH>
void multiply(const Tile& tile) {
    vec sums[ROWS][WIDTH];
    UNROLLED for (int i = 0; i < ROWS; ++i)
        UNROLLED for (int j = 0; j < WIDTH; ++j)
            sums[i][j] = at(tile.start + i * tile.start_stride + j * LANES);
    const float *a = tile.a.data, *b = tile.b;
    const int64_t a_row = tile.a.row, a_depth = tile.a.depth, b_stride = tile.b_stride;
    const float* ahead = tile.ahead;
    const int64_t ahead_stride = tile.ahead_stride;
    for (int64_t k = tile.depth; k > 0; --k, a += a_depth, b += b_stride, ahead += ahead_stride) {
        __builtin_prefetch(ahead, 0, 2);
        vec right[WIDTH];
        UNROLLED for (int j = 0; j < WIDTH; ++j) right[j] = at(b + j * LANES);
        UNROLLED for (int i = 0; i < ROWS; ++i) {
            const vec left = splat(a[i * a_row]);
            UNROLLED for (int j = 0; j < WIDTH; ++j) sums[i][j] += left * right[j];
        }
    }
    float* const out = tile.out;
    const int64_t out_stride = tile.out_stride;
    UNROLLED for (int i = 0; i < ROWS; ++i)
        UNROLLED for (int j = 0; j < WIDTH; ++j) at(out + i * out_stride + j * LANES) = sums[i][j];
}

using Multiply = void (*)(const Tile&);
template <int... I>
constexpr std::array<Multiply, sizeof...(I)> tile_table(std::integer_sequence<int, I...>) {
    return {multiply<std::min(I % MOST_ROWS + 1, TALLEST[I / MOST_ROWS + 1]), I / MOST_ROWS + 1>...};
}
constexpr auto TILES = tile_table(std::make_integer_sequence<int, MOST_ROWS * WIDEST>{});

alignas(64) constexpr float ZEROS[WIDEST * LANES] = {};

// A tile whose last vector hangs over the output's edge goes through a buffer.
void multiply_at_edge(Multiply kernel, Tile tile, int64_t rows, int64_t columns) {
    constexpr int64_t STRIDE = padded(WIDEST * LANES);
    alignas(64) float buffer[MOST_ROWS * STRIDE];
    const Rows out{tile.out, tile.out_stride};
    for (int64_t i = 0; i < rows; ++i) copy_padded(buffer + i * STRIDE, tile.start + i * tile.start_stride, columns);
    tile.start = tile.out = buffer;
    tile.start_stride = tile.out_stride = STRIDE;
    kernel(tile);
    for (int64_t i = 0; i < rows; ++i) copy(out[i], buffer + i * STRIDE, columns);
}

// One panel, in tiles of nearly equal height: a short last tile would leave the multipliers idle.
// Between them they prefetch `next_b`, or a transposed left operand, which no hardware prefetcher follows.
void multiply_panel(Tile tile, int64_t rows, int64_t columns, const float* next_b) {
    const int64_t width = parts(columns, LANES), tiles = parts(rows, TALLEST[width]);
    const int64_t shortest = rows / tiles, taller = rows % tiles;
    for (int64_t i = 0; i < tiles; ++i) {
        const int64_t height = shortest + (i < taller);
        const Multiply kernel = TILES[(width - 1) * MOST_ROWS + height - 1];
        const bool for_b = i * LINE < width * LANES;
        if (for_b || tile.a.depth == 1) tile.ahead = next_b + (for_b ? i * LINE : 0), tile.ahead_stride = for_b ? tile.b_stride : 0;
        else tile.ahead = tile.a.data + 2 * LINE, tile.ahead_stride = tile.a.depth;
        for (int64_t r = height; tile.start_stride && r < 2 * height; ++r)
            for (int64_t j = 0; j < columns; j += LINE) __builtin_prefetch(tile.start + r * tile.start_stride + j);
        if (columns % LANES) multiply_at_edge(kernel, tile, height, columns);
        else kernel(tile);
        tile.a.data += height * tile.a.row;
        tile.start += height * tile.start_stride;
        tile.out += height * tile.out_stride;
    }
}

// With so little to add up, as in a weight's gradient after one step, the time is that of writing the output.
// That goes fastest along its rows. `b` is row-major.
template <int DEPTH>
void multiply_shallow(int64_t rows, Left a, const Right& b, Rows out, bool accumulate) {
    const float* const right = b.data;
    const int64_t columns = b.columns, stride = b.stride;
    for (int64_t m = 0; m < rows; ++m) {
        vec left[DEPTH];
        UNROLLED for (int k = 0; k < DEPTH; ++k) left[k] = splat(a.data[m * a.row + k * a.depth]);
        float* const row = out[m];
        for (int64_t n = 0; n < columns; n += LANES) {
            vec total = accumulate ? load(row + n, columns - n) : vec{};
            UNROLLED for (int k = 0; k < DEPTH; ++k) total += left[k] * at(right + k * stride + n);
            store(row + n, columns - n, total);
        }
    }
}
constexpr std::array SHALLOWS{multiply_shallow<1>, multiply_shallow<2>, multiply_shallow<3>, multiply_shallow<4>};

}  // namespace

Right Right::packed_at(float* data, int64_t depth, int64_t columns) {
    Right packed(data, panel_width(columns) * LANES, depth, columns);
    packed.panel = depth * packed.stride;
    return packed;
}

Right::Right(Scratch& scratch, int64_t depth, int64_t columns) : Right(packed_at(nullptr, depth, columns)) { data = scratch.take(size()); }

Right::Right(const float* data, int64_t stride, int64_t depth, int64_t columns)
    : data(const_cast<float*>(data)), depth(depth), columns(columns), width(panel_width(columns)),
      stride(stride), panel(width * LANES) {}

void Right::pack_vector(int64_t column, const float* rows, int64_t row_stride, int64_t count) const {
    float* const to = address(0, column);
    const int64_t K = depth;
    for (int64_t k = 0; k < K; k += LANES) {
        vec block[LANES];
        UNROLLED for (int i = 0; i < LANES; ++i) block[i] = i < count ? load(rows + i * row_stride + k, K - k) : vec{};
        transpose(block);
        UNROLLED for (int i = 0; i < LANES; ++i)
            if (k + i < K) at(to + (k + i) * stride) = block[i];
    }
}

void matmul(int64_t rows, Left a, const Right& b, float* out, int64_t out_stride, Start start) {
    if (rows <= Float32::TALLEST) return multiply_in_tiles<Float32>({a, b, {out, out_stride}, start}, rows, {0, b.columns});
    if (b.depth > 0 && b.depth <= SHALLOW && b.panel == b.width * LANES && !start.bias) return SHALLOWS[b.depth - 1](rows, a, b, {out, out_stride}, start.accumulate);
    if constexpr (BFLOAT16_PRODUCTS)
        if (rounding_products && rows >= 12 && b.depth >= 32 && (a.depth == 1 || a.row == 1))
            return matmul_in_bfloat16(rows, a, b, {out, out_stride}, start);
    const int64_t block_depth = parts(b.depth, parts(b.depth, BLOCK_DEPTH)), span = b.width * LANES;
    for (int64_t m = 0; m < rows; m += BLOCK_ROWS)
        for (int64_t k = 0; k < b.depth; k += block_depth) {
            const float* panel = b.data + k * b.stride;
            for (int64_t n = 0; n < b.columns; n += span, panel += b.panel) {
                Tile tile{{a.data + m * a.row + k * a.depth, a.row, a.depth}, panel, b.stride,
                          std::min(block_depth, b.depth - k), start.bias ? start.bias + n : ZEROS, 0,
                          out + m * out_stride + n, out_stride};
                if (k > 0 || start.accumulate) tile.start = tile.out, tile.start_stride = out_stride;
                const float* next = n + span < b.columns ? panel + b.panel : b.data + (k + block_depth) * b.stride;
                multiply_panel(tile, std::min(BLOCK_ROWS, rows - m), std::min(span, b.columns - n), next);
            }
        }
}

PackedWeight::PackedWeight(Scratch& scratch, const float* weight, WeightShape shape, Use use)
    : weight(weight), shape(shape), use(use) {
    if (!weight) return;
    const int64_t stacked = shape.padded_rows();
    Right::operator=(use == FORWARD ? Right(scratch, shape.columns, stacked) : Right(scratch, stacked, padded(shape.columns)));
    if (use == BACKWARD) depth -= padded(shape.rows) - shape.rows;  // a compiled cell leaves this padding of dy unwritten
}

void PackedWeight::pack() const {
    if (weight) use == FORWARD ? pack_transposed() : pack_rows();
}

void PackedWeight::pack_transposed() const {
    const int64_t H = shape.rows;
    const Range mine = share(shape.padded_rows(), LINE);
    for (int64_t n = mine.begin; n < mine.end; n += LANES) {
        const int64_t gate = n / padded(H), h = n % padded(H);
        pack_vector(shape.offset(gate) + h, weight + (gate * H + std::min(h, H)) * shape.stride, shape.stride, H - h);
    }
}

void PackedWeight::pack_rows() const {
    const int64_t H = shape.rows, K = shape.columns, span = width * LANES;
    const Range mine = share(shape.padded_rows(), LINE);
    for (int64_t line = mine.begin; line < mine.end; line += LINE) {
        const int64_t gate = line / padded(H), first = line % padded(H), slot = shape.offset(gate);
        for (int64_t h = first; h < first + LINE; ++h) {
            float* to = data + (slot + h) * stride;
            for (int64_t k = 0; k < columns; k += span, to += panel)
                for (int64_t j = k; j < std::min(columns, k + span); j += LANES)
                    at(to + j - k) = h < H && j < K ? load(weight + (gate * H + h) * shape.stride + j, K - j) : vec{};
        }
    }
}

void weight_gradient_rows(float* out, WeightShape shape, Range rows, int64_t count, Rows dy, Rows x, Start start) {
    const int64_t H = shape.rows, K = shape.columns;
    const Right right(x.data, x.stride, count, K);
    for (int64_t row = rows.begin; row < rows.end;) {
        // Unpadded gates in their own order are one run of columns; otherwise each gate is a run.
        const bool joined = H == padded(H) && shape.rotation == 0;
        const int64_t gate = row / H, end = joined ? rows.end : std::min(rows.end, (gate + 1) * H);
        matmul(end - row, {dy.data + shape.offset(gate) + row % H, 1, dy.stride}, right, out + row * K, K, start);
        row = end;
    }
}

void weight_gradient(float* out, WeightShape shape, int64_t count, Rows dy, Rows x) {
    const int64_t rows = shape.gates * shape.rows;
    if (count == 0) clear_share(out, rows * shape.columns);
    else if (out) weight_gradient_rows(out, shape, share(rows, 8), count, dy, x, {});
}
