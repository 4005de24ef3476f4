// Draws one token from a row of logits, as rnnlg_cuda/decoding/selection.py does: by where a uniform number falls
// in the running sum of the shares. With top-k that sum goes from the likeliest down, and otherwise by token.
#pragma once

#include "shortlist.h"

struct Sampling {
    int64_t top_k;
    double temperature, top_p;
};

struct Drawn {
    int64_t token;
    float log_probability;  // the model's own; -inf if no token is allowed, and NaN if a logit is
};

// One thread's.
class Sampler {
  public:
    Sampler(Scratch& scratch, Sampling settings, int64_t V)
        : settings(settings), V(V), k(settings.top_k < V ? settings.top_k : 0), shares(scratch.take(padded(V))),
          candidates(scratch.take<Candidate>(k ? std::max(V, 2 * k + 2 + LANES) : 0)) {}

    // `banned` (see `unless_banned`) and `allowed(token)` count only if the row is `restricted`.
    template <class Allowed>
    Drawn draw(const float* logits, const float* banned, float uniform, bool restricted, Allowed allowed) const {
        const float top = row_maximum(logits, V), log_sum = std::log(sum_exponentials<true>(logits, V, top, shares));
        if (std::isnan(log_sum)) return {0, NAN};
        int64_t count = V;
        if (k) {
            count = likeliest(logits, banned, [&](int64_t token) { return !restricted || allowed(token); });
            for (int64_t i = 0; i < count; ++i) shares[i] = candidates[i].logit;
        } else if (restricted) {
            for (int64_t j = 0; j < V; j += LANES) at(shares + j) = unless_banned(logits, banned, j, V);
            for (int64_t token = 0; token < V; ++token)
                if (!allowed(token)) shares[token] = -INFINITY;
        }
        if ((k || restricted || settings.temperature != 1) && !temper(k || restricted ? shares : logits, count)) return {0, -INFINITY};
        if (settings.top_p < 1) keep_nucleus(count);
        const int64_t place = place_of(1 - uniform, count), token = k ? candidates[place].token : place;
        return {token, logits[token] - top - log_sum};
    }

  private:
    struct Candidate {
        float logit;
        std::int32_t token;
        bool operator<(const Candidate& other) const { return logit > other.logit; }
    };

    // Sorts up to k of the likeliest allowed tokens into `candidates`. Each time that those fill up, the best stay
    // and set the bar for the tokens that follow. One more than k is kept, to see a tie for the last place.
    template <class Allowed>
    int64_t likeliest(const float* logits, const float* banned, Allowed allowed) const {
        int64_t count = 0;
        float bar = -INFINITY;
        for (int64_t j = 0; j < V; j += LANES) {
            for (unsigned lanes = not_at_most(unless_banned(logits, banned, j, V), splat(bar)); lanes; lanes &= lanes - 1)
                if (const std::int32_t token = j + __builtin_ctz(lanes); allowed(token)) candidates[count++] = {logits[token], token};
            if (count < 2 * k + 2) continue;
            std::nth_element(candidates, candidates + k, candidates + count);
            count = k + 1, bar = candidates[k].logit;
        }
        std::sort(candidates, candidates + count);
        Candidate* const last = candidates + std::min(count, k + 1);
        if (std::adjacent_find(candidates, last, [](Candidate a, Candidate b) { return a.logit == b.logit; }) != last) {
            for (std::int32_t token = 0; token < V; ++token)
                candidates[token] = {allowed(token) && !(banned && banned[token] != 0) ? logits[token] : -INFINITY, token};
            order_as_torch();
        }
        return std::min(count, k);
    }

    // `torch.topk` leaves equal values in the order that these algorithms do, and a seed's samples depend on it.
    void order_as_torch() const {
        if (64 * k <= V) return std::partial_sort(candidates, candidates + k, candidates + V);
        std::nth_element(candidates, candidates + k - 1, candidates + V);
        std::sort(candidates, candidates + k - 1);
    }

    // From logits to shares, the largest of which is 1. False if all are -inf.
    bool temper(const float* logits, int64_t count) const {
        const float top = row_maximum(logits, count);
        if (top == -INFINITY) return false;
        const float temperature = std::clamp(settings.temperature, 1e-37, 1e37);
        for (int64_t j = 0; j < count; j += LANES) at(shares + j) = exp((load(logits + j, count - j, -INFINITY) - top) / temperature);
        return true;
    }

    // Of the shares from `first` to `last` that are at least `floor`.
    double total(int64_t first, int64_t last, float floor = 0) const {
        double found = 0;
        for (int64_t start = first; start < last; start += BLOCK) {
            vec part{};
            for (int64_t j = start; j < std::min(last, start + BLOCK); j += LANES) {
                const vec share = load(shares + j, last - j);
                part += share >= floor ? share : vec{};
            }
            found += sum(part);
        }
        return found;
    }

    // Finds the highest floor that leaves top_p of the total, by bisection on its bits, and clears what lies below.
    void keep_nucleus(int64_t count) const {
        const double wanted = settings.top_p * total(0, count);
        std::uint32_t floor_bits = 0;
        float floor = 0, tried;
        for (std::uint32_t bit = 1u << 29; bit; bit >>= 1) {  // no share is above 1
            const std::uint32_t tried_bits = floor_bits | bit;
            std::memcpy(&tried, &tried_bits, sizeof tried);
            if (total(0, count, tried) >= wanted) floor_bits = tried_bits, floor = tried;
        }
        for (int64_t j = 0; j < count; j += LANES) at(shares + j) = at(shares + j) >= floor ? at(shares + j) : vec{};
    }

    // The first place at which the running sum reaches this part of the total. Its own share is never zero.
    int64_t place_of(float part, int64_t count) const {
        const double point = part * total(0, count);
        double reached = 0;
        int64_t start = 0;
        for (; start + BLOCK < count; start += BLOCK) {
            const double further = reached + total(start, start + BLOCK);
            if (further >= point) break;
            reached = further;
        }
        int64_t place = start;
        for (; place < std::min(count, start + BLOCK) - 1; ++place)
            if ((reached += shares[place]) >= point) break;
        while (shares[place] == 0) --place;  // rounding has carried the point past the block's last share
        return place;
    }

    static constexpr int64_t BLOCK = 128;
    const Sampling settings;
    const int64_t V, k;
    float* const shares;
    Candidate* const candidates;
};
