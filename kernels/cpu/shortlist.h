// The k best candidates of a beam step, from parents offered in order.
//
// A parent's logits are read from memory once, and twice more from the cache. The last of those passes compares
// whole vectors with the worst survivor so far, and is skipped when even the parent's best word cannot get in.
#pragma once

#include "runtime.h"
#include "softmax.h"

// A row's logits from j on, and -inf where `banned`, which may be null, is not zero.
INLINE vec unless_banned(const float* logits, const float* banned, int64_t j, int64_t V) {
    const vec found = load(logits + j, V - j, -INFINITY);
    return !banned ? found : load(banned + j, V - j) == 0 ? found : splat(-INFINITY);
}

struct Shortlist {
    const int k;
    float* const scores;
    int64_t* const indices;  // parent · V + token

    Shortlist(Scratch& scratch, int k) : k(k), scores(scratch.take(k)), indices(scratch.take<int64_t>(k)) {}

    void reset() {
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

    // Unless it is to `normalise` them, the logits are added to the score as they are.
    template <class Allowed>
    void offer_parent(const float* logits, const float* banned, int64_t V, float score, int64_t parent, bool normalise, Allowed allowed) {
        if (score == -INFINITY) return;
        const float top = row_maximum(logits, V);
        if (top == -INFINITY && std::all_of(logits, logits + V, [](float x) { return x == -INFINITY; })) return;
        float log_sum = std::log(sum_exponentials<false>(logits, V, top));
        if (!normalise && log_sum == log_sum) log_sum = -top;
        if (!beats(score - log_sum, scores[k - 1])) return;
        for (int64_t j = 0; j < V; j += LANES) {
            const vec totals = unless_banned(logits, banned, j, V) - top - log_sum + score;
            for (unsigned lanes = not_at_most(totals, splat(scores[k - 1])); lanes; lanes &= lanes - 1) {
                const int lane = __builtin_ctz(lanes);
                if (j + lane < V && allowed(j + lane)) offer(totals[lane], parent * V + j + lane);
            }
        }
    }
};
