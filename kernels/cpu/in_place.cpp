#include "in_place.h"

#if defined(__AVX__)
#include <immintrin.h>
#endif

#include "tiles.h"

namespace {

typedef float four __attribute__((vector_size(16), aligned(4), may_alias));

INLINE four sums_of(const vec* v) {
#if defined(__AVX__)
#if defined(__AVX512F__)
    const auto half = [](vec x) { return _mm512_castps512_ps256(x) + (__m256)_mm512_extractf64x4_pd((__m512d)x, 1); };
#else
    const auto half = [](vec x) { return x; };
#endif
    const auto pairs = [](__m256 a, __m256 b) { return _mm256_unpacklo_ps(a, b) + _mm256_unpackhi_ps(a, b); };
    const __m256 low = pairs(half(v[0]), half(v[1])), high = pairs(half(v[2]), half(v[3]));
    const __m256 both = _mm256_shuffle_ps(low, high, 0x44) + _mm256_shuffle_ps(low, high, 0xee);
    return _mm256_castps256_ps128(both) + _mm256_extractf128_ps(both, 1);
#else
    return four{sum(v[0]), sum(v[1]), sum(v[2]), sum(v[3])};
#endif
}

// Adds to `out` the dot products of ROWS rows of x with UNITS rows of the weight.
template <int ROWS, int UNITS>
void add_dots(Rows x, const float* weight, int64_t stride, int64_t K, Rows out) {
    vec sums[ROWS][UNITS] = {};
    const auto add = [&](int64_t k, int64_t count) __attribute__((always_inline)) {
        vec left[ROWS];
        UNROLLED for (int i = 0; i < ROWS; ++i) left[i] = load(x[i] + k, count);
        UNROLLED for (int j = 0; j < UNITS; ++j) {
            vec right = load(weight + j * stride + k, count);
#if defined(__AVX__)
            if (ROWS > 1) asm("" : "+v"(right));  // or g++ loads it again for each row
#endif
            UNROLLED for (int i = 0; i < ROWS; ++i) sums[i][j] += left[i] * right;
        }
    };
    int64_t k = 0;
    for (; k + LANES <= K; k += LANES) add(k, LANES);
    if (k < K) add(k, K % LANES);
    UNROLLED for (int i = 0; i < ROWS; ++i) {
        if constexpr (UNITS == 1) {
            const vec alone[4] = {sums[i][0]};
            *out[i] += sums_of(alone)[0];
        } else {
            UNROLLED for (int j = 0; j < UNITS; j += 4) *reinterpret_cast<four*>(out[i] + j) += sums_of(sums[i] + j);
        }
    }
}

constexpr int TALLEST = REGISTERS == 32 ? 4 : 3;
constexpr void (*DOTS[])(Rows, const float*, int64_t, int64_t, Rows) = {add_dots<1, 4>, add_dots<2, 4>, add_dots<3, 4>, add_dots<TALLEST, 4>};

}  // namespace

void add_forward_in_place(int64_t rows, Rows x, const float* weight, WeightShape shape, Range columns, Rows out, bool backwards) {
    if (rows == 0) return;
    const int64_t H = shape.rows, Hp = padded(H), K = shape.columns, stride = shape.stride, lines = parts(columns.size(), LINE);
    const int64_t tiles = parts(rows, TALLEST), shortest = rows / tiles, taller = rows % tiles;
    for (int64_t line = 0; line < lines; ++line) {
        const int64_t column = columns.begin + (backwards ? lines - 1 - line : line) * LINE, first = column % Hp;
        const int64_t gate = shape.gate_at(column), units = std::min(LINE, H - first);
        const float* const block = weight + (gate * H + first) * stride;
        int64_t j = 0;
        for (; rows == 1 && j + 8 <= units; j += 8) add_dots<1, 8>(x, block + j * stride, stride, K, out.from(0, column + j));
        for (; j + 4 <= units; j += 4)
            for (int64_t i = 0, row = 0, height; i < tiles; ++i, row += height) {
                height = shortest + (i < taller);
                DOTS[height - 1](x.from(row), block + j * stride, stride, K, out.from(row, column + j));
            }
        for (; j < units; ++j)
            for (int64_t row = 0; row < rows; ++row) add_dots<1, 1>(x.from(row), block + j * stride, stride, K, out.from(row, column + j));
    }
}

void add_backward_in_place(int64_t rows, Rows dy, const float* weight, WeightShape shape, Range columns, Rows out) {
    // A few of the weight's rows at a time: they are often a power of two apart, and so share cache sets.
    constexpr int64_t DEPTH = 8;
    const int64_t H = shape.rows, K = shape.columns, end = std::min(K, columns.end), whole = std::max(columns.begin, end / LANES * LANES);
    for (int64_t gate = 0; gate < shape.gates; ++gate)
        for (int64_t first = 0; first < H; first += DEPTH) {
            const Right block(weight + (gate * H + first) * shape.stride, shape.stride, std::min(DEPTH, H - first), K);
            const Rows left = dy.from(0, shape.offset(gate) + first);
            multiply_in_tiles<Float32>({left, block, out, ACCUMULATE}, rows, {columns.begin, whole});
            for (int64_t row = 0; whole < end && row < rows; ++row) {
                vec total = load(out[row] + whole, end - whole);
                for (int64_t k = 0; k < block.depth; ++k) total += left[row][k] * load(block.data + k * block.stride + whole, end - whole);
                store(out[row] + whole, end - whole, total);
            }
        }
}
