// One pass of a compiled cell whose step is one product on the state, and otherwise work on each unit.
// rnnlg_cuda/scan/emitters/cuda_units.py generates it, and units_resident.cuh or units_clustered.cuh runs it.
//
// A `Unit` is one hidden unit of one sequence, in a thread's registers. Both passes have the same form: the first
// half of a step gives the product's operand, and the second takes its result. Forward those are 1 and G numbers
// for each unit, and backward G and 1.
//
//   start, finish                 read and write what belongs to the sequence
//   fetch_first, fetch_second     ask for what that half reads of a token, well before it runs
//   first, second                 compute, and touch no memory
//   record_first, record_second   write what that half has made of a token
//   clear                         zeroes the factors of the weights' gradient at a token of padding
//
// A token is t·B + b, an index into any (T,B,·) array.
#define SPILLED 0
#include "scan.cuh"

struct Sequences {
  i64 T;
  i64 B;
  i64 reverse;
  const i64* lengths;
  const float* resets;
  const Weight* matrix;  // (G·H,H)
  float* kept;   // (T,B,·), or null if no backward will follow
  float* grads;  // (T,B,G·H), the gradient of the product
};

#include GENERATED

// The tokens of one sequence, in the order of this pass. Steps past its end, which are only fetched, give the last.
struct Walk {
  i64 first, stride;
  int length;

  DEVICE Walk(const Sequences& a, i64 b, int length) : length(length) {
    const bool descends = bool(a.reverse) != bool(BACKWARD);
    first = (descends && length ? length - 1 : 0) * a.B + b, stride = descends ? -a.B : a.B;
  }

  DEVICE i64 token(int step) const { return first + (length ? min(step, length - 1) : 0) * stride; }
};

DEVICE void clear_padding(const Pass& a, const Unit& cell, i64 b, int length) {
  for (i64 t = length; t < a.T; ++t) cell.clear(a, t * a.B + b);
}
