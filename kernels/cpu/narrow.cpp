#include "narrow.h"

#include <cmath>
#if defined(__AVX__)
#include <immintrin.h>
#endif
#if defined(__ARM_FEATURE_DOTPROD)
#include <arm_neon.h>
#endif

namespace {

typedef std::int32_t ints __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef std::int32_t word __attribute__((may_alias));

#if defined(__AVX512F__)
#define WIDE(name) _mm512_##name
using Integers = __m512i;
#elif defined(__AVX2__)
#define WIDE(name) _mm256_##name
using Integers = __m256i;
#endif

INLINE ints words_at(const float* p) { return *reinterpret_cast<const ints*>(p); }
INLINE ints splat_word(const float* p) { return *reinterpret_cast<const word*>(p) - ints{}; }

#if defined(__AVX512BF16__)
// Both operands are pairs of bfloat16.
struct Bfloat16 : Float32 {
    typedef decltype(WIDE(cvtne2ps_pbh)(vec{}, vec{})) Pairs;

    template <int ROWS, int WIDTH>
    static INLINE void add(Sum (&sums)[ROWS][WIDTH], const float* a, int64_t row, const float* const* b, int64_t k, int64_t) {
        each_sum<ROWS, WIDTH>(SUM(i, j) {
            sums[i][j] = WIDE(dpbf16_ps)(sums[i][j], (Pairs)splat_word(a + i * row), (Pairs)words_at(b[j] + k));
        });
    }
};
#else
// A bfloat16 is the upper half of a float32, so a shift or a mask widens it. The activations stay float32.
struct Bfloat16 : Float32 {
    static constexpr int TALLEST = REGISTERS == 16 ? 5 : 6, SUMS = REGISTERS == 16 ? 10 : 24;
    static INLINE int64_t left_step(const Left&) { return 2; }

    template <int ROWS, int WIDTH>
    static INLINE void add(Sum (&sums)[ROWS][WIDTH], const float* a, int64_t row, const float* const* b, int64_t k, int64_t) {
        each_sum<ROWS, WIDTH>(SUM(i, j) { sums[i][j] += splat(a[i * row]) * (vec)((bits)words_at(b[j] + k) << 16); });
        each_sum<ROWS, WIDTH>(SUM(i, j) { sums[i][j] += splat(a[i * row + 1]) * (vec)((bits)words_at(b[j] + k) & 0xffff0000u); });
    }
};
#endif

// Each adds to each lane the products of a's bytes by w's. Every path is exact.
#if defined(__AVX512VNNI__)
#define DOT(sum, a, w) (ints)WIDE(dpbusd_epi32)((Integers)sum, (Integers)a, (Integers)w)
#elif defined(__AVXVNNI__) && !defined(__AVX512F__)
#define DOT(sum, a, w) (ints)WIDE(dpbusd_avx_epi32)((Integers)sum, (Integers)a, (Integers)w)
#elif defined(__ARM_FEATURE_DOTPROD)
#define DOT(sum, a, w) (ints)vdotq_s32((int32x4_t)sum, (int8x16_t)a, (int8x16_t)w)
#else
INLINE ints add_products(ints sum, ints a0, ints w0, ints a1, ints w1) {
#if defined(__AVX512BW__) || (defined(__AVX2__) && !defined(__AVX512F__))
    // Four products are summed in 16 bits before they are widened, which `to_int8` has left room for.
    const Integers fours = WIDE(add_epi16)(WIDE(maddubs_epi16)((Integers)a0, (Integers)w0), WIDE(maddubs_epi16)((Integers)a1, (Integers)w1));
    return sum + (ints)WIDE(madd_epi16)(fours, WIDE(set1_epi16)(1));
#else
    typedef std::int16_t shorts __attribute__((vector_size(4 * LANES)));
    typedef std::uint16_t halves __attribute__((vector_size(4 * LANES)));
    const auto pairs = [](ints a, ints w) {
        return ((shorts)a & 127) * ((shorts)((halves)w << 8) >> 8) + ((shorts)a >> 8) * ((shorts)w >> 8);
    };
    const ints fours = (ints)(pairs(a0, w0) + pairs(a1, w1));
    return sum + (fours >> 16) + ((ints)((bits)fours << 16) >> 16);
#endif
}
#endif

struct Int8 {
    using Sum = ints;
#if defined(DOT)
    static constexpr int WORDS = 1, TALLEST = Float32::TALLEST, SUMS = Float32::SUMS;
#else
    static constexpr int WORDS = 2, TALLEST = 4, SUMS = REGISTERS / 2;
#endif

    static INLINE Sum begin(const float*) { return ints{}; }
    static INLINE vec end(Sum sum, const float* start, const Product& p, int64_t row, int64_t column) {
        const vec scaled = __builtin_convertvector(sum, vec) * at(p.scales + column);
        return scaled * p.quantised[row].step + (at(p.totals + column) * p.quantised[row].least + at(start));
    }
    static INLINE int64_t left_step(const Left&) { return WORDS; }

    template <int ROWS, int WIDTH>
    static INLINE void add(Sum (&sums)[ROWS][WIDTH], const float* a, int64_t row, const float* const* b, int64_t k, int64_t stride) {
        each_sum<ROWS, WIDTH>(SUM(i, j) {
#if defined(DOT)
            sums[i][j] = DOT(sums[i][j], splat_word(a + i * row), words_at(b[j] + k));
#else
            sums[i][j] = add_products(sums[i][j], splat_word(a + i * row), words_at(b[j] + k), splat_word(a + i * row + 1), words_at(b[j] + k + stride));
#endif
#if defined(__AVX2__)
            // Integer sums may be regrouped, and g++ would compute all the products first, and spill them.
            asm volatile("" : "+v"(sums[i][j]));
#endif
        });
    }
};

constexpr float LEVELS = 127;

// The low byte of each lane.
INLINE void store_bytes(char* to, ints lanes) {
#if defined(__AVX2__) && !defined(__AVX512F__)
    const __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)lanes), _mm256_extracti128_si256((__m256i)lanes, 1));
    _mm_storel_epi64(reinterpret_cast<__m128i*>(to), _mm_packus_epi16(shorts, shorts));
#else
    typedef char bytes __attribute__((vector_size(LANES), aligned(1), may_alias));
    *reinterpret_cast<bytes*>(to) = __builtin_convertvector(lanes, bytes);
#endif
}

// Zero is one of the levels. NaN or infinity anywhere makes the step NaN, and so the whole row of the product.
Quantised quantise(float* words, const float* row, int64_t K) {
    vec low{}, high{}, poison{};
    for (int64_t k = 0; k < K; k += LANES) {
        const vec x = load(row + k, K - k);
        low = at_most(low, x), high = at_least(high, x), poison += x - x;
    }
    const float least = -largest(-low), step = std::max((largest(high) - least) / LEVELS, 1e-30f), inverse = 1 / step;
    const float zero = std::nearbyint(-least * inverse);
    constexpr float ROUNDER = 12582912.f;  // adding 1.5 · 2^23 leaves the nearest integer in the low bits
    for (int64_t k = 0; k < 4 * int8_words(K); k += LANES) {
        const vec level = (k < K ? load(row + k, K - k) : vec{}) * inverse + (ROUNDER + zero);
        store_bytes(reinterpret_cast<char*>(words) + k, (ints)at_most(at_least(level, splat(ROUNDER)), splat(ROUNDER + LEVELS)) & 127);
    }
    return {step + sum(poison), -zero * step};
}

// Calls multiply(product, rows) for blocks of rows, after narrow(to, from, index in the block) for each row.
template <class Narrow, class Multiply>
void in_blocks(Product product, int64_t rows, Rows spare, Narrow narrow, Multiply multiply) {
    const Left a = std::exchange(product.a, spare);
    for (int64_t first = 0; first < rows; first += NARROWED_ROWS, product.out.data += NARROWED_ROWS * product.out.stride) {
        const int64_t count = std::min(NARROWED_ROWS, rows - first);
        for (int64_t r = 0; r < count; ++r) narrow(spare[r], a.data + (first + r) * a.row, r);
        multiply(product, count);
    }
}

}  // namespace

void to_bfloat16(float* words, const float* row, int64_t K) {
    typedef std::uint16_t halves __attribute__((vector_size(2 * LANES), aligned(2), may_alias));
    for (int64_t k = 0; k < K; k += LANES) {
        const vec x = load(row + k, K - k);
        const bits raw = (bits)x, nearest = x == x ? raw + 0x7fffu + (raw >> 16 & 1) : raw | 0x400000u;
        *reinterpret_cast<halves*>(words + k / 2) = __builtin_convertvector(nearest >> 16, halves);
    }
}

std::pair<float, float> to_int8(float* words, const float* row, int64_t K) {
    // Weights k, k + 1, k + 4 and k + 5 share a 16-bit sum. If those of one sign come to at most 256 before
    // rounding, it cannot overflow. That seldom binds in trained weights, whose largest is far above the rest.
    float scale = 1e-30f, poison = 0;
    for (int64_t first = 0; first < K; first += first % 8 ? 6 : 2) {
        float positive = 0, negative = 0;
        for (const int64_t k : {first, first + 1, first + 4, first + 5}) {
            const float w = k < K ? row[k] : 0;
            positive += std::max(w, 0.f), negative += std::max(-w, 0.f), poison += w - w;
            scale = std::max(scale, std::abs(w) / 127);
        }
        scale = std::max(scale, std::max(positive, negative) / 256);
    }
    std::int8_t* const bytes = reinterpret_cast<std::int8_t*>(words);
    int64_t total = 0;
    for (int64_t k = 0; k < 4 * int8_words(K); ++k) total += bytes[k] = k < K && poison == 0 ? std::lrint(row[k] / scale) : 0;
    return {scale + poison, scale * total};
}

void multiply_bfloat16(Product product, int64_t rows, int64_t K, Range columns, bool backwards, Rows spare) {
    const auto multiply = [&](const Product& block, int64_t count) { multiply_in_tiles<Bfloat16>(block, count, columns, backwards); };
    if (BFLOAT16_PRODUCTS) in_blocks(product, rows, spare, [&](float* to, const float* from, int64_t) { to_bfloat16(to, from, K); }, multiply);
    else in_blocks(product, rows, spare, [&](float* to, const float* from, int64_t) { copy_padded(to, from, K); }, multiply);
}

#if defined(__AVX512BF16__)
void matmul_in_bfloat16(int64_t rows, Left a, const Right& b, Rows out, Start start) {
    // A strip of the right operand stays in the first-level cache, and a block of the left in the second.
    constexpr int64_t ROWS = 192, WORDS = 96, SPAN = 4 * LANES, STRIDE = staggered(WORDS), ACROSS = staggered(ROWS);
    alignas(64) float left[std::max(ROWS * STRIDE, WORDS * ACROSS)], strip[WORDS * SPAN];
    typedef std::uint16_t halves __attribute__((vector_size(4 * LANES)));
    const auto pairs = [](vec first, vec second) {
        const halves order{0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31};
        return (vec)_mm512_permutexvar_epi16((__m512i)order, (__m512i)_mm512_cvtne2ps_pbh(second, first));
    };
    const int64_t block_rows = parts(rows, parts(rows, ROWS)), block_depth = 2 * parts(b.depth, 2 * parts(b.depth, 2 * WORDS));
    for (int64_t m = 0; m < rows; m += block_rows)
        for (int64_t k = 0; k < b.depth; k += block_depth) {
            const int64_t height = std::min(block_rows, rows - m), depth = std::min(block_depth, b.depth - k);
            const float* const corner = a.data + m * a.row + k * a.depth;
            if (a.depth == 1) {  // otherwise it is transposed, and a.row is 1
                for (int64_t i = 0; i < height; ++i)
                    for (int64_t j = 0; j < depth; j += 2 * LANES) {
                        const float* const from = corner + i * a.row + j;
                        const vec upper = j + LANES < depth ? load(from + LANES, depth - j - LANES) : vec{};
                        at(left + i * STRIDE + j / 2) = (vec)_mm512_cvtne2ps_pbh(upper, load(from, depth - j));
                    }
            } else {
                for (int64_t j = 0; j < depth; j += 2)
                    for (int64_t i = 0; i < height; i += LANES) {
                        const float* const from = corner + j * a.depth + i;
                        at(left + j / 2 * ACROSS + i) = pairs(load(from, height - i), j + 1 < depth ? load(from + a.depth, height - i) : vec{});
                    }
            }
            for (int64_t n = 0; n < b.columns; n += SPAN) {
                const int64_t columns = std::min(SPAN, b.columns - n), vectors = parts(columns, LANES);
                const float* from[SPAN / LANES];
                b.addresses(n, vectors, from);
                for (int64_t j = 0; j < depth; j += 2)
                    for (int64_t v = 0; v < vectors; ++v) {
                        const float* const row = from[v] + (k + j) * b.stride;
                        at(strip + j / 2 * SPAN + v * LANES) = pairs(at(row), j + 1 < depth ? at(row + b.stride) : vec{});
                    }
                const Right narrowed(strip, SPAN, parts(depth, 2), columns);
                const Left words = a.depth == 1 ? Left{left, STRIDE} : Left{left, 1, ACROSS};
                multiply_in_tiles<Bfloat16>({words, narrowed, out.from(m, n), k ? ACCUMULATE : start.from(n)}, height, {0, columns});
            }
        }
}
#endif

void multiply_int8(Product product, int64_t rows, int64_t K, Range columns, bool backwards, Rows spare) {
    Quantised quantised[NARROWED_ROWS];
    product.quantised = quantised;
    in_blocks(product, rows, spare, [&](float* to, const float* from, int64_t r) { quantised[r] = quantise(to, from, K); },
              [&](const Product& block, int64_t count) { multiply_in_tiles<Int8>(block, count, columns, backwards); });
}
