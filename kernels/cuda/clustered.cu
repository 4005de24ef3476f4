// A layer of LSTM, GRU or Elman cells whose W_hh is too large for one block: every step in one launch.
//
// A cluster of eight blocks takes up to eight sequences, each in a "slot", and stops at the longest. A block
// owns UNITS hidden units and their rows of W_hh, which stay in its registers and shared memory (share.cuh).
// A step has two parts, in which a thread has different jobs:
//   - In the product, all threads work through the slots whose sequences have not ended.
//   - In the cell, a thread owns one unit of one slot, and keeps its state in registers.
// Forward, a block needs all of h, so each unit sends its h to all eight blocks. Backward, a block multiplies
// its own units' gradients, which gives a partial sum for every unit, and sends each to that unit's block.
// Either way a step has one block barrier and one cluster barrier, and sums are taken in a fixed order.
//
// Arriving at a cluster barrier waits for the thread's stores to global memory, so those come after an
// arrival and have a whole product in which to finish.
//
// Limits: UNITS is a multiple of 4 with 8·UNITS ≥ H. The grid has at least B/8 clusters.

#include "common.cuh"

constexpr int BLOCKS = 8, SLOTS = BLOCKS, THREADS = BLOCKS * UNITS;

#include "layer.cuh"
#include "clustered.cuh"

// Each block does one slot's. It comes last, since the clusters with the most padding finish first.
template <class Arguments>
DEVICE void clear_slots(const Arguments& a) {
  if (sequence_in(rank()) < a.B) clear_padding(a, sequence_in(rank()), length_in(a, rank()));
}

extern "C" __global__ void __cluster_dims__(BLOCKS, 1, 1) __launch_bounds__(THREADS, 1)
    clustered_forward(const Forward a) {
  ForwardShared& shared = *reinterpret_cast<ForwardShared*>(dynamic_shared);
  cluster_arrive();
  const OwnRows rows(a.weight_hh);
  const Place p(a);
  const i64 own = p.b * H + p.j;
  float bias_x[G], bias_h[G];
#pragma unroll
  for (int g = 0; g < G; ++g) {
    bias_x[g] = optional(a.bias_ih, g * H + p.j), bias_h[g] = optional(a.bias_hh, g * H + p.j);
    if (!Cell::SPLIT) bias_x[g] += bias_h[g];
  }
  float h = optional(a.h0, own), c = optional(a.c0, own);
  const float mask = optional(a.mask, own, 1.f);

  i64 row = (a.reverse && p.length ? p.length - 1 : 0) * a.B + p.b;
  const int stride = a.reverse ? -a.B : a.B;
  Operand ahead[G];
  const auto fetch = [&] {
#pragma unroll
    for (int g = 0; g < G; ++g) ahead[g] = a.from_x[row * (G * H) + g * H + p.j];
  };
  const auto send = [&](int step) {  // each block starts with itself, so that no two aim at the same one
    float* place = &shared.seen[step % 2][p.slot][rank() * UNITS + p.unit];
#pragma unroll
    for (int n = 0; n < BLOCKS; ++n) store_in_block(rank() ^ n, place, p.real ? h * mask : 0.f);
  };
  fetch();
  cluster_wait();  // every block has started
  if (p.length) send(0);
  cluster_arrive();
  cluster_wait();

  for (int step = 0; unsigned slots = p.live_slots(step); ++step) {
#pragma unroll 1
    for (; slots; slots &= slots - 1) {
      const int slot = __ffs(slots) - 1;
      const Gates sums = rows.multiply(shared.seen[step % 2][slot]);
      shared.partial[slot][threadIdx.x / UNITS][p.unit] = sums;
    }
    __syncthreads();  // the partial sums

    const float old = h * mask;
    float kept[Cell::KEPT];
    if (step < p.length) {
      float from_x[G], from_h[G];
#pragma unroll
      for (int g = 0; g < G; ++g)
        from_x[g] = widen(ahead[g]) + bias_x[g], from_h[g] = Cell::SPLIT ? bias_h[g] : 0.f;
#pragma unroll PARTS_AT_ONCE
      for (int part = 0; part < BLOCKS; ++part) {
        const Gates sums = shared.partial[p.slot][part][p.unit];
#pragma unroll
        for (int g = 0; g < G; ++g) from_h[g] += sums.of[g];
      }
      Cell::forward(from_x, from_h, 0.f, h, c, kept);
      send(step + 1);
    }
    cluster_arrive();
    if (step < p.length && p.real) record(a, row, p.j, h, old, kept);
    if (step + 1 < p.length) row += stride, fetch();
    cluster_wait();  // h_t
  }
  if (p.real) a.h[own] = h;
  if (p.real && a.c) a.c[own] = c;
  clear_slots(a);
}

extern "C" __global__ void __cluster_dims__(BLOCKS, 1, 1) __launch_bounds__(THREADS, 1)
    clustered_backward(const Backward a) {
  BackwardShared& shared = *reinterpret_cast<BackwardShared*>(dynamic_shared);
  for (int n = threadIdx.x % UNITS; n < 16 * QUARTER; n += UNITS) shared.dfrom_h[threadIdx.x / UNITS][n] = 0.f;
  cluster_arrive();
  const OwnColumns columns(a.weight_hh);
  const Place p(a);
  const i64 own = p.b * H + p.j;
  float dh = optional(a.dh, own), dc = optional(a.dc, own);
  const float mask = optional(a.mask, own, 1.f);

  i64 row = (a.reverse || !p.length ? 0 : p.length - 1) * a.B + p.b;
  const int stride = a.reverse ? a.B : -a.B;
  float kept[Cell::KEPT];
  Operand dy = {};
  const auto fetch = [&] {
#pragma unroll
    for (int n = 0; n < Cell::KEPT; ++n) kept[n] = a.kept[row * (Cell::KEPT * H) + n * H + p.j];
    if (a.dy) dy = a.dy[row * H + p.j];
  };
  fetch();
  cluster_wait();  // every block has started, and dfrom_h is clear

  for (int step = 0; unsigned slots = p.live_slots(step); ++step) {
    if (step < p.length && p.real) {
      float dfrom_x[G], dfrom_h[G];
      dh += widen(dy);
      Cell::backward(kept, dh, dc, dfrom_x, dfrom_h);
#pragma unroll
      for (int g = 0; g < G; ++g) shared.dfrom_h[p.slot][g * UNITS + p.unit] = dfrom_h[g];
      record(a, row, p.j, dfrom_x, dfrom_h);
      if (step + 1 < p.length) row += stride, fetch();
    }
    __syncthreads();  // dfrom_h

    auto& partial = shared.partial[step % 2];
    columns.send_products(slots, shared.dfrom_h, partial);
    cluster_arrive();
    cluster_wait();  // the partial sums

    if (step < p.length) {
      float through_gates = 0.f;
#pragma unroll
      for (int block = 0; block < BLOCKS; ++block) through_gates += partial[p.slot][block][p.unit];
      dh += through_gates * mask;
    }
  }
  if (p.real && a.dh0) a.dh0[own] = dh;
  if (p.real && a.dc0) a.dc0[own] = dc;
  clear_slots(a);
}
