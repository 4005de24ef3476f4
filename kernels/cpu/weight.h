// A weight matrix as one call multiplies by it: in place, packed for this call, or frozen beforehand.
#pragma once

#include "matmul.h"

// What a call's matrices point to. In the order of FORMATS in frozen.py, after the first.
enum Format : int64_t { AS_IN_TORCH, FLOAT32, BFLOAT16, INT8 };

// What a call will ask of a weight.
struct Usage {
    Format format;
    PackedWeight::Use use;
    int64_t rows, products;  // all the rows that it will multiply, and in how many products
    int threads;             // that the call has
    bool by_units;           // whether they share each product's columns; if not, each has products of its own
};

class Weight {
  public:
    Weight(Scratch& scratch, const float* weight, WeightShape shape, Usage usage);
    explicit operator bool() const { return weight; }

    bool repays_a_team() const;  // at each product
    bool needs_packing() const { return bool(packed); }
    void pack() const { packed.pack(); }  // by the whole team

    // out = start + a · Wᵀ going forward, or start + a · W going back. `step` counts the caller's products,
    // and changes only the order of work. With `by_units` the caller must be alone, or lead a team (team.h).
    void multiply(int64_t rows, Rows a, Rows out, Start start = {}, int64_t step = 0) const;

    int64_t columns;  // of `out`: whole lines, unless the caller lowers it

  private:
    void multiply(int64_t rows, Rows a, Rows out, Start start, Range columns, bool backwards) const;

    const float* const weight;
    const WeightShape shape;
    const Usage usage;
    PackedWeight packed;
    Right right;  // unless it is read in place
    Rows strips;  // each thread's, where it is packed a strip at a time
    Rows spare;   // for each thread's narrowed activations
};
