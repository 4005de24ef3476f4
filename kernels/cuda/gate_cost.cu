// The SC-LSTM's cost on its reading gates, ‖d_T‖₁ + Σ_t η ξ^‖d_{t+1} - d_t‖₂, and its gradient.
//
// In the forward a block owns a sequence and a warp owns a step. In the backward a warp owns one d_t, and
// needs only its neighbours and the two slopes that the forward left. Any T, B and D will do.

#include "common.cuh"

struct Acts {
  const float* acts;
  const float* d0;
  const i64* lengths;
  float* slopes;  // (T,B), the gradient of a step's charge divided by its move; null in inference
  i64 T;
  i64 B;
  i64 D;
};

struct CostForward : Acts {
  float* cost;
};

struct CostBackward : Acts {
  const float* dcost;
  float* dacts;
  float* dd0;
};

__shared__ float warp_costs[WARPS];

DEVICE const float* act_at(const Acts& a, i64 t, i64 b) {
  return t == 0 ? a.d0 + b * a.D : a.acts + ((t - 1) * a.B + b) * a.D;
}

extern "C" __global__ void __launch_bounds__(32 * WARPS) gate_cost_forward(const CostForward a) {
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, length = length_of(a.lengths, blockIdx.x, a.T);
  const i64 b = blockIdx.x;
  float cost = 0.f;
  for (i64 n = threadIdx.x; n < a.D; n += 32 * WARPS) cost += fabsf(act_at(a, length, b)[n]);
  cost = group_sum<32>(cost);

  for (int t = warp; t < length; t += WARPS) {
    const float *before = act_at(a, t, b), *after = act_at(a, t + 1, b);
    float squares = 0.f;
    for (i64 n = lane; n < a.D; n += 32) squares += (after[n] - before[n]) * (after[n] - before[n]);
    const float norm = sqrtf(group_sum<32>(squares)), exponent = fminf(norm, KNEE);
    const float curve = ETA * expf(LOG_XI * exponent);
    cost += curve * (1.f + LOG_XI * (norm - exponent));
    if (a.slopes && lane == 0) a.slopes[t * a.B + b] = norm == 0.f ? 0.f : curve * LOG_XI / norm;
  }
  if (lane == 0) warp_costs[warp] = cost;
  __syncthreads();
  if (threadIdx.x == 0) {
    for (int other = 1; other < WARPS; ++other) cost += warp_costs[other];
    a.cost[b] = cost;
  }
}

extern "C" __global__ void __launch_bounds__(32 * WARPS) gate_cost_backward(const CostBackward a) {
  const i64 row = i64(blockIdx.x) * WARPS + threadIdx.x / 32, t = row / a.B, b = row % a.B;
  if (t > a.T || !(t == 0 ? a.dd0 : a.dacts)) return;
  float* gradient = t == 0 ? a.dd0 + b * a.D : a.dacts + (row - a.B) * a.D;
  const int length = length_of(a.lengths, b, a.T);
  for (i64 n = threadIdx.x % 32; n < a.D; n += 32) {
    float sum = 0.f;
    if (t <= length) {
      const float d = act_at(a, t, b)[n];
      if (t > 0) sum += a.slopes[row - a.B] * (d - act_at(a, t - 1, b)[n]);
      sum += t < length ? a.slopes[row] * (d - act_at(a, t + 1, b)[n]) : float((d > 0.f) - (d < 0.f));
      sum *= a.dcost[b];
    }
    gradient[n] = sum;
  }
}
