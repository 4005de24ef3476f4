// dW = dyᵀ · x over all tokens, in one of two ways.
//
// Either each group adds its chunks to its own copy of dW while they are still in its cache, and the copies are
// summed at the end. Or all tokens' dy are kept, and the team shares the rows of one product. The first
// is faster, but needs a copy of the weights for each thread.
#pragma once

#include "matmul.h"

class WeightGradient {
  public:
    // `copies` is the number of groups, or 0 for the second way. Does nothing without `out`.
    WeightGradient(Scratch& scratch, float* out, WeightShape shape, int64_t copies)
        : out(out), shape(shape), size(shape.gates * shape.rows * shape.columns), copies(out ? copies : 0),
          others(scratch.take(std::max<int64_t>(this->copies - 1, 0) * padded(size))) {
        prefer_huge_pages(out, size * sizeof(float));
    }

    void begin(int64_t group) const {
        if (copies) clear(copy_of(group), size);
    }

    void add(int64_t group, int64_t count, Rows dy, Rows x) const {
        if (copies) weight_gradient_rows(copy_of(group), shape, {0, shape.gates * shape.rows}, count, dy, x, ACCUMULATE);
    }

    // By the whole team, once every group has finished. Without copies, it reads all tokens' rows.
    void finish(int64_t tokens, Rows dy, Rows x) const {
        if (!copies) return weight_gradient(out, shape, tokens, dy, x);
        const Range mine = share(size, LINE);
        for (int64_t group = 1; group < copies; ++group) add_scaled(out + mine.begin, 1, copy_of(group) + mine.begin, mine.size());
    }

  private:
    float* copy_of(int64_t group) const { return group ? others + (group - 1) * padded(size) : out; }

    float* const out;
    const WeightShape shape;
    const int64_t size, copies;
    float* const others;
};
