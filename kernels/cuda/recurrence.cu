// A layer of LSTM, GRU or Elman cells: the time loop of unroll.cuh with nothing on the side.
// A block owns a sequence, a pair of threads owns a hidden unit, and H is at most 128.

#include "unroll.cuh"

// The hooks of a side, in the order in which a step calls them.
struct NoSide {
  DEVICE void start(i64) {}  // once, with the first row; a barrier follows

  DEVICE void read(i64, i64, const float*) {}     // sees h_{t-1}, before the product
  DEVICE float feed(i64, float*) { return 0.f; }  // may add to from_x; returns the cell's `added`

  DEVICE void publish(i64, i64, const float*, float) {}  // gets the gradients of those two; a barrier follows
  DEVICE void gather(i64, const float*) {}               // sees every unit's dfrom_h, before the product
  DEVICE float to_state(i64) { return 0.f; }             // returns its part of the gradient of h_{t-1}
};

extern "C" __global__ void __launch_bounds__(THREADS, 1) recurrence_forward(const Forward a) {
  NoSide side;
  run_forward(a, side);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) recurrence_backward(const Backward a) {
  NoSide side;
  run_backward(a, side);
}
