// The k best candidates of a beam step, from parents offered in order.
//
// A parent's logits are read from memory once, and twice more from the cache. The last of those passes compares
// whole vectors with the worst survivor so far, and is skipped when even the parent's best word cannot get in.
#pragma once

#include <algorithm>

#include "softmax.h"

constexpr int MAX_K = 64;

struct Shortlist {
    int k;
    float scores[MAX_K];
    int64_t indices[MAX_K];  // parent · V + token

    void reset(int places) {
        k = places;
        for (int i = 0; i < k; ++i) scores[i] = -INFINITY, indices[i] = 0;
    }

    // NaN ranks first. A tie goes to whichever was offered earlier.
    static INLINE bool beats(float score, float other) { return !(score <= other) && other == other; }

    INLINE void offer(float score, int64_t index) {
        if (!beats(score, scores[k - 1])) return;
        int i = k - 1;
        for (; i > 0 && beats(score, scores[i - 1]); --i) scores[i] = scores[i - 1], indices[i] = indices[i - 1];
        scores[i] = score, indices[i] = index;
    }

    template <class Allowed>
    void offer_parent(const float* logits, int64_t V, float score, int64_t parent, Allowed allowed) {
        if (score == -INFINITY) return;
        const float top = row_maximum(logits, V);
        if (top == -INFINITY && std::all_of(logits, logits + V, [](float x) { return x == -INFINITY; })) return;
        const float log_sum = std::log(sum_exponentials<false>(logits, V, top));
        if (!beats(score - log_sum, scores[k - 1])) return;
        for (int64_t j = 0; j < V; j += LANES) {
            const vec totals = load(logits + j, V - j) - top - log_sum + score;
            for (unsigned lanes = not_at_most(totals, splat(scores[k - 1])); lanes; lanes &= lanes - 1) {
                const int lane = __builtin_ctz(lanes);
                if (j + lane < V && allowed(j + lane)) offer(totals[lane], parent * V + j + lane);
            }
        }
    }
};
