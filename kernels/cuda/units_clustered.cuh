// A compiled cell (units.cuh) in the frame of clustered.cu, which says who owns what: eight blocks share the
// matrix, and take up to eight sequences. A step has one block barrier and one cluster barrier.
#include "common.cuh"

constexpr int BLOCKS = 8, SLOTS = BLOCKS, THREADS = BLOCKS * UNITS;

#include "clustered.cuh"
#include "units.cuh"

#if BACKWARD

DEVICE void run(const Pass& a, const Place& p, const Walk& walk, Unit& cell) {
  BackwardShared& shared = *reinterpret_cast<BackwardShared*>(dynamic_shared);
  for (int n = p.unit; n < 16 * QUARTER; n += UNITS) shared.dfrom_h[p.slot][n] = 0.f;
  cluster_arrive();
  const OwnColumns columns(a.matrix);
  cell.start(a, p.b, p.j);
  cell.fetch_first(a, walk.token(0));
  cell.fetch_second(a, walk.token(0));
  cluster_wait();  // every block has started, and dfrom_h is clear

  for (int step = 0; unsigned slots = p.live_slots(step); ++step) {
    const bool live = step < p.length && p.real;
    if (live) {
      float sent[G];
      cell.first(sent);
#pragma unroll
      for (int g = 0; g < G; ++g) shared.dfrom_h[p.slot][g * UNITS + p.unit] = sent[g];
      cell.record_first(a, walk.token(step));
      cell.fetch_first(a, walk.token(step + 1));
    }
    __syncthreads();  // the product's gradient

    auto& partial = shared.partial[step % 2];
    columns.send_products(slots, shared.dfrom_h, partial);
    cluster_arrive();
    cluster_wait();  // the partial sums

    if (live) {
      float received[1] = {};
#pragma unroll
      for (int block = 0; block < BLOCKS; ++block) received[0] += partial[p.slot][block][p.unit];
      cell.second(received);
      cell.record_second(a, walk.token(step));
      cell.fetch_second(a, walk.token(step + 1));
    }
  }
}

#else

DEVICE void run(const Pass& a, const Place& p, const Walk& walk, Unit& cell) {
  ForwardShared& shared = *reinterpret_cast<ForwardShared*>(dynamic_shared);
  cluster_arrive();
  const OwnRows rows(a.matrix);
  cell.start(a, p.b, p.j);
  cell.fetch_first(a, walk.token(0));
  cell.fetch_second(a, walk.token(0));

  // A step's first half runs at the end of the step before, so that its operand arrives with that step's barrier.
  const auto send = [&](int step) {
    if (step >= p.length) return;
    float sent[1];
    cell.first(sent);
    float* place = &shared.seen[step % 2][p.slot][rank() * UNITS + p.unit];
#pragma unroll
    for (int n = 0; n < BLOCKS; ++n) store_in_block(rank() ^ n, place, p.real ? sent[0] : 0.f);
  };
  const auto record_sent = [&](int step) {
    if (step >= p.length) return;
    if (p.real) cell.record_first(a, walk.token(step));
    cell.fetch_first(a, walk.token(step + 1));
  };
  cluster_wait();  // every block has started
  send(0);
  cluster_arrive();
  record_sent(0);
  cluster_wait();

  for (int step = 0; unsigned slots = p.live_slots(step); ++step) {
#pragma unroll 1
    for (; slots; slots &= slots - 1) {
      const int slot = __ffs(slots) - 1;
      shared.partial[slot][p.slot][p.unit] = rows.multiply(shared.seen[step % 2][slot]);
    }
    __syncthreads();  // the partial sums

    if (step < p.length) {
      float received[G] = {};
#pragma unroll PARTS_AT_ONCE
      for (int part = 0; part < BLOCKS; ++part) {
        const Gates sums = shared.partial[p.slot][part][p.unit];
#pragma unroll
        for (int g = 0; g < G; ++g) received[g] += sums.of[g];
      }
      cell.second(received);
    }
    send(step + 1);
    cluster_arrive();
    if (step < p.length) {
      if (p.real) cell.record_second(a, walk.token(step));
      cell.fetch_second(a, walk.token(step + 1));
    }
    record_sent(step + 1);
    cluster_wait();  // the next operand
  }
}

#endif

extern "C" __global__ void __cluster_dims__(BLOCKS, 1, 1) __launch_bounds__(THREADS, 1)
    clustered_units(const Pass a) {
  const Place p(a);
  Unit cell;
  run(a, p, Walk(a, p.b, p.length), cell);
  if (!p.real) return;
  cell.finish(a, p.b);
  clear_padding(a, cell, p.b, p.length);
}
