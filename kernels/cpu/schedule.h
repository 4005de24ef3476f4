// Who computes which row, and where each token's data lies.
//
// Rows are sorted by length and dealt out to groups, usually one group a thread. A group's live rows at any step are
// therefore its first few. Its tokens are numbered step by step, so that a step, or a run of steps, is one
// block of rows for a matrix product, and padding has no token at all.
#pragma once

#include <numeric>

#include "runtime.h"

// Products outside the time loop take about this many tokens at once: enough to reuse a weight, few enough to stay in the cache.
constexpr int64_t CHUNK_TOKENS = 96;

struct Group {
    int64_t index, size, steps;
    int64_t first_place;   // where its rows start in the per-row state arrays
    const int64_t* rows;   // their indices in the batch, longest first
    const int64_t* token;  // the first token of each step, and the end
    int64_t chunk_tokens;  // a chunk ends with the step that brings it this many

    int64_t live(int64_t step) const { return token[step + 1] - token[step]; }

    Range chunk_from(int64_t begin) const {
        int64_t end = begin + 1;
        while (end < steps && token[end] - token[begin] < chunk_tokens) ++end;
        return {begin, end};
    }

    Range chunk_until(int64_t end) const {
        int64_t begin = end - 1;
        while (begin > 0 && token[end] - token[begin] < chunk_tokens) --begin;
        return {begin, end};
    }
};

struct Schedule {
    int64_t T, B, tokens = 0, group_count;
    int64_t chunk_capacity;  // no chunk has more tokens
    bool reverse;
    int64_t* lengths;
    Group* groups;

    Schedule(Scratch& scratch, int64_t T, int64_t B, const int64_t* given, bool reverse, int64_t group_count, int64_t chunk_tokens)
        : T(T), B(B), group_count(group_count), chunk_capacity(chunk_tokens + (B + group_count - 1) / group_count),
          reverse(reverse), lengths(scratch.take<int64_t>(B)), groups(scratch.take<Group>(group_count)) {
        int64_t *order = scratch.take<int64_t>(B), *dealt = scratch.take<int64_t>(B), place = 0;
        for (int64_t b = 0; b < B; ++b) lengths[b] = length_of(given, b, T);
        std::iota(order, order + B, 0);
        if (given) std::stable_sort(order, order + B, [&](int64_t a, int64_t b) { return lengths[a] > lengths[b]; });
        for (int64_t g = 0; g < group_count; ++g) {
            int64_t *rows = dealt + place, size = 0;
            // Equal rows go out in runs, so that neighbours in memory share a thread.
            if (!given) for (int64_t b = B * g / group_count; b < B * (g + 1) / group_count; ++b) rows[size++] = b;
            else for (int64_t i = g; i < B; i += group_count) rows[size++] = order[i];
            const int64_t steps = lengths[rows[0]];
            int64_t* token = scratch.take<int64_t>(steps + 1);
            for (int64_t step = 0, live = size; step < steps; ++step) {
                while (lengths[rows[live - 1]] <= step) --live;
                token[step] = std::exchange(tokens, tokens + live);
            }
            token[steps] = tokens;
            groups[g] = {g, size, steps, place, rows, token, chunk_tokens};
            place += size;
        }
    }

    // The index, in a (T,B,·) tensor, of row b's token at this step.
    int64_t position(int64_t step, int64_t b) const { return (reverse ? lengths[b] - 1 - step : step) * B + b; }

    // Calls visit(token, position) for each token of a chunk, counting tokens from the chunk's first.
    template <class Visit>
    void each_token(const Group& group, Range chunk, Visit visit) const {
        for (int64_t step = chunk.begin, token = 0; step < chunk.end; ++step)
            for (int64_t r = 0; r < group.live(step); ++r) visit(token++, position(step, group.rows[r]));
    }

    // Zeros what lies past the lengths of a group's rows in a (T,B,width) tensor.
    void clear_padding(const Group& group, float* tensor, int64_t width) const {
        if (!tensor) return;
        for (int64_t r = 0; r < group.size; ++r)
            for (int64_t t = lengths[group.rows[r]]; t < T; ++t) clear(tensor + (t * B + group.rows[r]) * width, width);
    }

    // OpenMP may give a smaller team than was asked for.
    template <class Work>
    void each_own_group(Work work) const {
        for (int64_t g = thread_index(); g < group_count; g += team_size()) work(groups[g]);
    }
};
