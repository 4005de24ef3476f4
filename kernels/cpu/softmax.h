// The two passes of a softmax over one row.
#pragma once

#include <cmath>

#include "simd.h"

// NaN is passed over here, and shows in the sum.
INLINE float row_maximum(const float* x, int64_t n) {
    vec tops[4] = {splat(-INFINITY), splat(-INFINITY), splat(-INFINITY), splat(-INFINITY)};
    int64_t j = 0;
    for (; j + 4 * LANES <= n; j += 4 * LANES)
        UNROLLED for (int i = 0; i < 4; ++i) tops[i] = at_least(tops[i], at(x + j + i * LANES));
    for (; j < n; j += LANES) tops[0] = at_least(tops[0], load(x + j, n - j, -INFINITY));
    return largest(at_least(at_least(tops[0], tops[1]), at_least(tops[2], tops[3])));
}

// Σ e^(x - top). With KEEP the terms are written to `terms`, which may be x.
template <bool KEEP>
INLINE float sum_exponentials(const float* x, int64_t n, float top, float* terms = nullptr) {
    constexpr int64_t BLOCK = 64 * LANES;  // summed in blocks, so that a wide vocabulary loses no precision
    vec total{};
    for (int64_t start = 0; start < n; start += BLOCK) {
        vec part{};
        for (int64_t j = start; j < n && j < start + BLOCK; j += LANES) {
            const vec term = exp(load(x + j, n - j, -INFINITY) - top);
            if (KEEP) store(terms + j, n - j, term);
            part += term;
        }
        total += part;
    }
    return sum(total);
}
