// The time loop of every recurrent layer, forward and backward, over a whole sequence in one launch.
//
// A block owns one sequence and stops at its length. A pair of threads owns one hidden unit and keeps its
// state in registers; W_hh stays on the multiprocessor (resident.cuh). A step is one product, the cell's
// pointwise work and one barrier. A "row" is t·B + b, an index into any (T,B,·) array.
//
// What the next step needs from global memory is loaded ahead of this step's product, which hides the latency.
// A warp waits for its loads in groups, not one by one, so a step takes up all that was loaded for it before
// it loads anything more.
//
// `Cell` is the pointwise part (cells/). A `Side` is what else feeds the cell: nothing (recurrence.cu) or a
// dialogue act (sclstm.cu). Every thread calls its hooks, so they may hold barriers.
//
// Limits: H is a compile-time constant of at most 128. T and B are run-time values.

#include "resident.cuh"
#include "layer.cuh"

using Recurrent = Rows<G, H, H, HELD_WEIGHTS>;
using Transposed = Columns<G, H, H, HELD_WEIGHTS>;

// Two buffers each: a step writes one while slower warps still read the other.
__shared__ __align__(16) float shared_seen[2][WIDTH];
__shared__ __align__(16) float shared_dfrom_h[2][STACKED<G>];

DEVICE void clear_shared(float* array, int size) {
  for (int n = threadIdx.x; n < size; n += THREADS) array[n] = 0.f;
}

// Threads past a size read the last unit's data, which spares a test at every load, and write nothing.
DEVICE int unit_within(int size) { return min(unit(), size - 1); }
DEVICE bool writes_within(int size) { return unit() < size && twin() == 0; }

template <class Side, class Arguments>
DEVICE void run_forward(const Arguments& a, Side& side) {
  const int j = unit_within(H), length = length_of(a.lengths, blockIdx.x, a.T);
  const bool writes = writes_within(H);
  const i64 own = i64(blockIdx.x) * H + j;
  clear_padding(a, blockIdx.x, length);

  const Recurrent recurrent(a.weight_hh, 0);
  float bias_x[G], bias_h[G];
#pragma unroll
  for (int g = 0; g < G; ++g) {
    bias_x[g] = optional(a.bias_ih, g * H + j), bias_h[g] = optional(a.bias_hh, g * H + j);
    if (!Cell::SPLIT) bias_x[g] += bias_h[g];
  }
  float h = optional(a.h0, own), c = optional(a.c0, own);
  const float mask = optional(a.mask, own, 1.f);
  if (twin() == 0) shared_seen[0][unit()] = writes ? h * mask : 0.f, shared_seen[1][unit()] = 0.f;

  i64 row = (a.reverse && length ? length - 1 : 0) * a.B + blockIdx.x;
  const int stride = a.reverse ? -a.B : a.B;
  Operand ahead[G];
  const auto fetch = [&](i64 at) {
#pragma unroll
    for (int g = 0; g < G; ++g) ahead[g] = a.from_x[at * (G * H) + g * H + j];
  };
  fetch(row);
  side.start(row);
  __syncthreads();

  for (int step = 0; step < length; ++step) {
    const i64 next = row + (step + 1 == length ? 0 : stride);
    const float* seen = shared_seen[step % 2];
    float from_x[G], from_h[G], kept[Cell::KEPT];
#pragma unroll
    for (int g = 0; g < G; ++g) from_x[g] = widen(ahead[g]) + bias_x[g];
    side.read(row, next, seen);
    fetch(next);
    recurrent.multiply(seen, from_h);
#pragma unroll
    for (int g = 0; g < G; ++g)
      if (Cell::SPLIT) from_h[g] += bias_h[g];
    const float added = side.feed(row, from_x), old = h * mask;
    Cell::forward(from_x, from_h, added, h, c, kept);
    if (writes) {
      shared_seen[1 - step % 2][j] = h * mask;
      record(a, row, j, h, old, kept);
    }
    row = next;
    __syncthreads();
  }
  if (writes) a.h[own] = h;
  if (writes && a.c) a.c[own] = c;
}

template <class Side, class Arguments>
DEVICE void run_backward(const Arguments& a, Side& side) {
  const int j = unit_within(H), length = length_of(a.lengths, blockIdx.x, a.T);
  const bool writes = writes_within(H);
  const i64 own = i64(blockIdx.x) * H + j;
  clear_shared(shared_dfrom_h[0], STACKED<G>);
  clear_shared(shared_dfrom_h[1], STACKED<G>);
  clear_padding(a, blockIdx.x, length);

  const Transposed transposed(a.weight_hh, 0);
  float dh = optional(a.dh, own), dc = optional(a.dc, own);
  const float mask = optional(a.mask, own, 1.f);

  i64 row = (a.reverse || !length ? 0 : length - 1) * a.B + blockIdx.x;
  const int stride = a.reverse ? a.B : -a.B;
  float kept[Cell::KEPT];
  Operand dy = {};
  const auto fetch = [&](i64 at) {
#pragma unroll
    for (int n = 0; n < Cell::KEPT; ++n) kept[n] = a.kept[at * (Cell::KEPT * H) + n * H + j];
    if (a.dy) dy = a.dy[at * H + j];
  };
  fetch(row);
  side.start(row);
  __syncthreads();

  for (int step = 0; step < length; ++step) {
    const i64 next = row + (step + 1 == length ? 0 : stride);
    float* stacked = shared_dfrom_h[step % 2];
    float dfrom_x[G], dfrom_h[G];
    dh += widen(dy);
    const float dadded = Cell::backward(kept, dh, dc, dfrom_x, dfrom_h);
    if (writes) {
#pragma unroll
      for (int g = 0; g < G; ++g) stacked[g * WIDTH + j] = dfrom_h[g];
      record(a, row, j, dfrom_x, dfrom_h);
    }
    side.publish(row, next, dfrom_x, dadded);
    fetch(next);
    __syncthreads();
    side.gather(row, stacked);
    const float through_gates = transposed.multiply(stacked);
    dh += (through_gates + side.to_state(row)) * mask;
    row = next;
  }
  if (writes && a.dh0) a.dh0[own] = dh;
  if (writes && a.dc0) a.dc0[own] = dc;
}
