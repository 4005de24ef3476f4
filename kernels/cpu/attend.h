// Additive attention of one query over one row's sources. The tanh values live only in registers, and the
// backward pass computes them again.
#pragma once

#include "runtime.h"
#include "softmax.h"

// One row's sources, or their gradients, to which the backward pass adds.
struct Sources {
    float *keys, *values, *v;
};
struct SourceSizes {
    int64_t S, A, E;
};

// Writes all S weights, and the context. Only the first `real` sources are read.
inline void attend(SourceSizes n, int64_t real, Sources in, const float* query, float* weights, float* context) {
    const int64_t A = n.A, whole = A / LANES * LANES;
    clear(weights + real, n.S - real), clear(context, n.E);
    for (int64_t s = 0; s < real; ++s) {
        const float* key = in.keys + s * A;
        vec score{};
        for (int64_t j = 0; j < whole; j += LANES) score += at(in.v + j) * tanh(at(query + j) + at(key + j));
        if (const int64_t rest = A - whole)
            score += load(in.v + whole, rest) * tanh(load(query + whole, rest) + load(key + whole, rest));
        weights[s] = sum(score);
    }
    const float share = 1 / sum_exponentials<true>(weights, real, row_maximum(weights, real), weights);
    for (int64_t s = 0; s < real; ++s) add_scaled(context, weights[s] *= share, in.values + s * n.E, n.E);
}

// `dweights` comes in holding the weights' own gradient, and is used as scratch. Any of `din` may be null.
inline void attend_backward(SourceSizes n, int64_t real, Sources in, const float* query, const float* weights,
                            float* dweights, const float* dcontext, float* dquery, Sources din) {
    const int64_t A = n.A, E = n.E;
    for (int64_t s = 0; dcontext && s < real; ++s) {
        dweights[s] += dot(dcontext, in.values + s * E, E);
        if (din.values) add_scaled(din.values + s * E, weights[s], dcontext, E);
    }
    const float mean = dot(weights, dweights, real);
    for (int64_t s = 0; s < real; ++s) dweights[s] = weights[s] * (dweights[s] - mean);
    const auto columns = [&](int64_t j, int64_t count) __attribute__((always_inline)) {
        const vec q = load(query + j, count), v = load(in.v + j, count);
        vec dq{}, dv{};
        for (int64_t s = 0; s < real; ++s) {
            const vec hidden = tanh(q + load(in.keys + s * A + j, count)), scaled = dweights[s] * v;
            const vec dsum = scaled - scaled * hidden * hidden;
            dq += dsum, dv += dweights[s] * hidden;
            if (din.keys) store(din.keys + s * A + j, count, load(din.keys + s * A + j, count) + dsum);
        }
        if (dquery) store(dquery + j, count, dq);
        if (din.v) store(din.v + j, count, load(din.v + j, count) + dv);
    };
    int64_t j = 0;
    for (; j + LANES <= A; j += LANES) columns(j, LANES);
    if (j < A) columns(j, A - j);
}

// The whole batch's sources. Each row has its own gradient of v, and the rows' are added in order at the end.
struct SourceBatch {
    SourceSizes n;
    Sources in, din;
    const int64_t* lengths;
    float* dv_rows;

    SourceBatch(Scratch& scratch, int64_t B, SourceSizes n, Sources in, Sources din, const int64_t* lengths)
        : n(n), in(in), din(din), lengths(lengths), dv_rows(din.v ? scratch.take(B * padded(n.A)) : nullptr) {}

    int64_t real(int64_t b) const { return length_of(lengths, b, n.S); }
    Sources row(int64_t b) const { return {in.keys + b * n.S * n.A, in.values + b * n.S * n.E, in.v}; }
    Sources gradient_row(int64_t b) const {
        return {row_of(din.keys, b, n.S * n.A), row_of(din.values, b, n.S * n.E), row_of(dv_rows, b, padded(n.A))};
    }

    void clear_gradients(int64_t b) const {
        const Sources row = gradient_row(b);
        if (row.keys) clear(row.keys, n.S * n.A);
        if (row.values) clear(row.values, n.S * n.E);
        if (row.v) clear(row.v, n.A);
    }

    void sum_gradients(int64_t B) const {
        if (!din.v) return;
        clear(din.v, n.A);
        for (int64_t b = 0; b < B; ++b) add_scaled(din.v, 1, gradient_row(b).v, n.A);
    }
};
