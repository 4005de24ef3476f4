// A compiled cell (units.cuh) in the frame of unroll.cuh: a block owns one sequence, a pair of threads owns one
// unit, and the matrix stays on the multiprocessor. A step has one barrier.
//
// Both threads of a pair compute the cell, and the first writes. Threads past H read the last unit's data.
#include "resident.cuh"
#include "units.cuh"

constexpr int SENT = BACKWARD ? G : 1, RECEIVED = BACKWARD ? 1 : G, LENGTH = BACKWARD ? STACKED<G> : WIDTH;

// Two buffers: a step writes one while slower warps still read the other.
__shared__ __align__(16) float operands[2][LENGTH];

extern "C" __global__ void __launch_bounds__(THREADS, 1) resident_units(const Pass a) {
  const Walk walk(a, blockIdx.x, length_of(a.lengths, blockIdx.x, a.T));
  const bool writes = unit() < H && twin() == 0;
  for (int n = threadIdx.x; n < LENGTH; n += THREADS) operands[0][n] = operands[1][n] = 0.f;
#if BACKWARD
  const Columns<G, H, H, HELD_WEIGHTS> matrix(a.matrix, 0);
#else
  const Rows<G, H, H, HELD_WEIGHTS> matrix(a.matrix, 0);
#endif
  Unit cell;
  cell.start(a, blockIdx.x, min(unit(), H - 1));
  cell.fetch_first(a, walk.token(0));
  cell.fetch_second(a, walk.token(0));
  __syncthreads();  // the operands are clear

  for (int step = 0; step < walk.length; ++step) {
    float* const operand = operands[step % 2];
    float sent[SENT], received[RECEIVED];
    cell.first(sent);
    if (writes) {
#pragma unroll
      for (int g = 0; g < SENT; ++g) operand[g * WIDTH + unit()] = sent[g];
      cell.record_first(a, walk.token(step));
    }
    cell.fetch_first(a, walk.token(step + 1));
    __syncthreads();  // the operand is whole
#if BACKWARD
    received[0] = matrix.multiply(operand);
#else
    matrix.multiply(operand, received);
#endif
    cell.second(received);
    if (writes) cell.record_second(a, walk.token(step));
    cell.fetch_second(a, walk.token(step + 1));
  }
  if (!writes) return;
  cell.finish(a, blockIdx.x);
  clear_padding(a, cell, blockIdx.x, walk.length);
}
