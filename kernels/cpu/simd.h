// Vectors of the host's own width, and the elementary functions on them.
//
// These are compiler vector extensions, so one source serves AVX-512, AVX2, SSE and NEON. Where the generic
// form compiles badly, an instruction is named directly: <immintrin.h> would take five times as long to parse
// as a generated cell takes to compile. Every function here lets NaN through.
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

#define INLINE inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

using std::int64_t;

#if defined(__AVX512F__)
constexpr int LANES = 16;
#elif defined(__AVX__)
constexpr int LANES = 8;
#else
constexpr int LANES = 4;
#endif

typedef float vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef std::uint32_t bits __attribute__((vector_size(4 * LANES)));
typedef std::int32_t ints __attribute__((vector_size(4 * LANES)));

INLINE vec splat(float x) { return x - vec{}; }
INLINE vec& at(float* p) { return *reinterpret_cast<vec*>(p); }
INLINE vec at(const float* p) { return *reinterpret_cast<const vec*>(p); }

// The first n floats at p (or LANES of them, if n is more), then `fill`.
INLINE vec load(const float* p, int64_t n, float fill = 0) {
    if (n >= LANES) return at(p);
#if defined(__AVX512F__)
    return __builtin_ia32_loadups512_mask(p, splat(fill), (1u << n) - 1);
#elif defined(__AVX2__)
    const ints wanted = ints{0, 1, 2, 3, 4, 5, 6, 7} < int(n);
    return wanted ? __builtin_ia32_maskloadps256(reinterpret_cast<const vec*>(p), wanted) : splat(fill);
#else
    vec v = splat(fill);
    for (int i = 0; i < n; ++i) v[i] = p[i];
    return v;
#endif
}

INLINE void store(float* p, int64_t n, vec v) {
    if (n >= LANES) {
        at(p) = v;
        return;
    }
#if defined(__AVX512F__)
    __builtin_ia32_storeups512_mask(p, v, (1u << n) - 1);
#else
    for (int i = 0; i < n; ++i) p[i] = v[i];
#endif
}

// Both give x where either is NaN.
#if defined(__AVX__)
INLINE vec at_least(vec x, vec bound) {
    asm("vmaxps %2, %1, %0" : "=v"(x) : "v"(bound), "v"(x));
    return x;
}
INLINE vec at_most(vec x, vec bound) {
    asm("vminps %2, %1, %0" : "=v"(x) : "v"(bound), "v"(x));
    return x;
}
#else
INLINE vec at_least(vec x, vec bound) { return x < bound ? bound : x; }
INLINE vec at_most(vec x, vec bound) { return x > bound ? bound : x; }
#endif

// A bit for each lane that is above `bound` or NaN.
INLINE unsigned not_at_most(vec x, vec bound) {
#if defined(__AVX512F__)
    constexpr int NOT_LESS_OR_EQUAL = 0x16, CURRENT_ROUNDING = 4;
    return __builtin_ia32_cmpps512_mask(x, bound, NOT_LESS_OR_EQUAL, 0xffff, CURRENT_ROUNDING);
#elif defined(__AVX__)
    return __builtin_ia32_movmskps256((vec)(x <= bound)) ^ 0xff;
#else
    unsigned lanes = 0;
    UNROLLED for (int i = 0; i < LANES; ++i) lanes |= unsigned(!(x[i] <= bound[i])) << i;
    return lanes;
#endif
}

INLINE vec magnitude(vec x) { return (vec)((bits)x & 0x7fffffffu); }

INLINE vec sqrt(vec x) {
#if defined(__AVX__)
    asm("vsqrtps %0, %0" : "+v"(x));
#else
    for (int i = 0; i < LANES; ++i) x[i] = __builtin_sqrtf(x[i]);
#endif
    return x;
}

// Picks lanes of a and b, where those of b are numbered from LANES on.
template <int... I>
INLINE vec shuffle(vec a, vec b) {
#if defined(__clang__)
    return __builtin_shufflevector(a, b, I...);
#else
    return __builtin_shuffle(a, b, bits{I...});
#endif
}
constexpr std::make_integer_sequence<int, LANES> EACH_LANE{};

// Interleaves the lower (HALF = 0) or upper (HALF = 1) halves of a and b.
template <int HALF, int... I>
INLINE vec zip(vec a, vec b, std::integer_sequence<int, I...>) {
    return shuffle<(HALF * LANES / 2 + I / 2 + I % 2 * LANES)...>(a, b);
}
template <int HALF>
INLINE vec zip(vec a, vec b) { return zip<HALF>(a, b, EACH_LANE); }

INLINE void transpose(vec (&rows)[LANES]) {
    UNROLLED for (int round = 1; round < LANES; round *= 2) {
        vec next[LANES];
        UNROLLED for (int i = 0; i < LANES / 2; ++i) {
            next[2 * i] = zip<0>(rows[i], rows[i + LANES / 2]);
            next[2 * i + 1] = zip<1>(rows[i], rows[i + LANES / 2]);
        }
        UNROLLED for (int i = 0; i < LANES; ++i) rows[i] = next[i];
    }
}

// Joins the lanes into one: first those half a vector apart, then a quarter, and so on.
template <int DISTANCE, class Join, int... I>
INLINE float across(vec v, Join join, std::integer_sequence<int, I...> lanes) {
    if constexpr (DISTANCE == 0) return v[0];
    else return across<DISTANCE / 2>(join(v, shuffle<(I ^ DISTANCE)...>(v, v)), join, lanes);
}

INLINE float sum(vec v) {
    return across<LANES / 2>(v, [](vec a, vec b) { return a + b; }, EACH_LANE);
}

INLINE float largest(vec v) {
    return across<LANES / 2>(v, [](vec a, vec b) { return at_least(a, b); }, EACH_LANE);
}

// e^x = scale · (1 + rest), for |x| ≤ 87. With x = n ln 2 + r, scale is 2^n and rest is e^r - 1.
struct Exponential {
    vec scale, rest;
};
INLINE Exponential split_exp(vec x) {
    constexpr float ROUNDER = 12582912.f + 127;  // 1.5 · 2^23 leaves n, biased, in the low bits
    const vec shifted = x * 1.44269504f + ROUNDER, n = shifted - ROUNDER;
    const vec r = x - n * 0.693145752f - n * 1.42860677e-6f;
    // A Chebyshev fit of (e^r - 1 - r) / r² on |r| ≤ ln 2 / 2.
    const vec curve = (((r * 0.00139336435f + 0.00836317557f) * r + 0.041666465f) * r + 0.16666577f) * r + 0.5f;
    return {(vec)((bits)shifted << 23), curve * (r * r) + r};
}

// For x ≤ 87. Exactly zero from -88 down, where the biased exponent reaches zero.
INLINE vec exp(vec x) {
    const auto [scale, rest] = split_exp(at_least(x, splat(-88.f)));
    return scale * rest + scale;
}

INLINE vec sigmoid(vec x) { return 1.f / (1.f + exp(at_most(-x, splat(87.f)))); }

// Through e^2x - 1, which keeps the relative error small near zero. In float32, tanh 10 is 1.
INLINE vec tanh(vec x) {
    const auto [scale, rest] = split_exp(at_most(at_least(x + x, splat(-20.f)), splat(20.f)));
    const vec grown = scale * rest + (scale - 1.f);
    return grown / (grown + 2.f);
}

// Rows of any length n.

INLINE void copy(float* to, const float* from, int64_t n) {
    for (int64_t j = 0; j < n; j += LANES) store(to + j, n - j, load(from + j, n - j));
}

INLINE void clear(float* to, int64_t n) { std::memset(to, 0, n * sizeof(float)); }

INLINE float dot(const float* a, const float* b, int64_t n) {
    vec total{};
    int64_t j = 0;
    for (; j + LANES <= n; j += LANES) total += at(a + j) * at(b + j);
    if (j < n) total += load(a + j, n - j) * load(b + j, n - j);
    return sum(total);
}

INLINE void add_scaled(float* to, float scale, const float* from, int64_t n) {
    int64_t j = 0;
    for (; j + LANES <= n; j += LANES) at(to + j) += scale * at(from + j);
    if (j < n) store(to + j, n - j, load(to + j, n - j) + scale * load(from + j, n - j));
}
