// An LSTM or GRU that attends before each step: the time loop of unroll.cuh, with attention on the side.
//
// A block owns a sequence. W_hh is in registers; W_zh, W_hq and the sequence's keys and values are in dynamic
// shared memory, as are the gradients of keys and values until the sequence ends. A pair of threads owns one
// entry each of the state, the query and the context, and eight lanes own a source's score. Every warp works
// out the softmax for itself, a lane to a source, which saves a barrier. A step has four.
//
// Limits: S is at most 32; H, A and E are compile-time constants, and the weights must fit the card.

#include "unroll.cuh"

struct DecoderForward : Forward {
  const Operand* keys;
  const Operand* values;
  const float* v;
  const Weight* weight_zh;
  const Weight* weight_hq;
  const i64* source_lengths;
  const Operand* query_from_x;  // (T,B,A), or null
  const float* context_bias;
  Operand* contexts;
  float* weights;
  float* kept_queries;  // (T,B,A); this and the next two are null in inference
  float* kept_weights;
  Operand* kept_contexts;
  i64 S;
};

struct DecoderBackward : Backward {
  const Operand* keys;
  const Operand* values;
  const float* v;
  const Weight* weight_zh;
  const Weight* weight_hq;
  const i64* source_lengths;
  const float* kept_queries;
  const float* kept_weights;
  const Operand* kept_contexts;
  const Operand* dcontexts;
  const float* dweights;
  Operand* dqueries;  // (T,B,A), zero past a row's length
  Operand* dkeys;
  Operand* dvalues;
  float* dv;             // (B,A), each sequence's part
  float* dcontext_bias;  // null where contexts are not squashed
  i64 S;
};

constexpr int MOST_SOURCES = 32;

__shared__ __align__(16) float shared_query[STACKED<1>];  // in the backward, these hold gradients
__shared__ __align__(16) float shared_context[WIDTH];
__shared__ __align__(16) float shared_dfrom_x[STACKED<G>];
__shared__ float shared_scores[MOST_SOURCES];
__shared__ float shared_v[WIDTH];

// One sequence's real keys (count,A) and values (count,E), in shared memory.
struct Sources {
  int count;
  float *keys, *values;

  template <class Arguments>
  DEVICE Sources(const Arguments& a, int offset)
      : count(length_of(a.source_lengths, blockIdx.x, a.S)),
        keys(reinterpret_cast<float*>(dynamic_shared + offset)),
        values(keys + count * A) {
    for (int n = threadIdx.x; n < count * A; n += THREADS)
      keys[n] = widen(a.keys[blockIdx.x * a.S * A + n]);
    for (int n = threadIdx.x; n < count * E; n += THREADS)
      values[n] = widen(a.values[blockIdx.x * a.S * E + n]);
  }

  // Sets shared_scores[s] to the sum of term(s, n) over n < SIZE, and waits for all of them.
  template <int SIZE, class Term>
  DEVICE void score(Term term) const {
    for (int first = threadIdx.x / 32 * 4; first < count; first += THREADS / 8) {
      const int wanted = first + threadIdx.x % 32 / 8, s = min(wanted, count - 1), part = threadIdx.x % 8;
      float sum = 0.f;
#pragma unroll 5
      for (int n = 0; n < SIZE; n += 8)
        if (n + part < SIZE) sum += term(s, n + part);
      sum = group_sum<8>(sum);
      if (wanted == s && part == 0) shared_scores[s] = sum;
    }
    __syncthreads();
  }

  // Calls visit(s, lane s's `value`) for this thread's half of the sources.
  template <class Visit>
  DEVICE void each(float value, Visit visit) const {
#pragma unroll 2
    for (int first = 0; first < count; first += 2) {
      const float found = __shfl_sync(ALL_LANES, value, first + twin());
      if (first + twin() < count) visit(first + twin(), found);
    }
  }
};

struct Attending {
  using ToQuery = Rows<1, A, H, 0>;
  using ToGates = Rows<G, H, E, 0>;
  static constexpr int QUERY_AT = Recurrent::Storage::OVERFLOW_SIZE;
  static constexpr int GATES_AT = QUERY_AT + ToQuery::Storage::OVERFLOW_SIZE;

  const DecoderForward& a;
  const ToQuery to_query{a.weight_hq, QUERY_AT};
  const ToGates to_gates{a.weight_zh, GATES_AT};
  const Sources sources{a, GATES_AT + ToGates::Storage::OVERFLOW_SIZE};
  const float context_bias = optional(a.context_bias, i64(blockIdx.x) * E + unit_within(E));
  Operand ahead = {};

  DEVICE void fetch(i64 row) {
    if (a.query_from_x) ahead = a.query_from_x[row * A + unit_within(A)];
  }

  DEVICE void start(i64 row) {
    const int length = length_of(a.lengths, blockIdx.x, a.T);
    clear_steps(a.contexts, length, a.T, a.B, E);
    clear_steps(a.kept_contexts, length, a.T, a.B, E);
    clear_steps(a.weights, length, a.T, a.B, a.S);
    clear_shared(shared_context, WIDTH);
    if (writes_within(A)) shared_v[unit()] = a.v[unit()];
    fetch(row);
  }

  DEVICE void read(i64 row, i64 next, const float* seen) {
    float query[1];
    to_query.multiply(seen, query);
    query[0] += widen(ahead);
    if (writes_within(A)) {
      shared_query[unit()] = query[0];
      if (a.kept_queries) a.kept_queries[row * A + unit()] = query[0];
    }
    fetch(next);
  }

  DEVICE float feed(i64 row, float* from_x) {
    __syncthreads();  // the query is complete
    sources.score<A>([&](int s, int n) {
      return shared_v[n] * coarse_tanh(shared_query[n] + sources.keys[s * A + n]);
    });

    const int lane = threadIdx.x % 32, e = unit_within(E);
    const bool real = lane < sources.count;
    const float score = real ? shared_scores[lane] : minus_infinity(), top = warp_max(score);
    const float mass = real ? __expf(score - top) : 0.f, total = group_sum<32>(mass);
    const float weight = real ? __fdividef(mass, total) : 0.f;
    if (threadIdx.x < a.S) {
      a.weights[row * a.S + lane] = weight;
      if (a.kept_weights) a.kept_weights[row * a.S + lane] = weight;
    }

    float z = 0.f;
    sources.each(weight, [&](int s, float w) { z = fmaf(w, sources.values[s * E + e], z); });
    z = group_sum<2>(z);
    if (a.context_bias) z = fine_tanh(z + context_bias);
    if (writes_within(E)) {
      shared_context[e] = z;
      put(a.contexts + row * E + e, z);
      if (a.kept_contexts) put(a.kept_contexts + row * E + e, z);
    }
    __syncthreads();  // the context is complete

    float from_z[G];
    to_gates.multiply(shared_context, from_z);
#pragma unroll
    for (int g = 0; g < G; ++g) from_x[g] += from_z[g];
    return 0.f;
  }
};

struct Unattending {
  using FromQuery = Columns<1, A, H, 0>;
  using FromGates = Columns<G, H, E, 0>;
  static constexpr int QUERY_AT = Transposed::Storage::OVERFLOW_SIZE;
  static constexpr int GATES_AT = QUERY_AT + FromQuery::Storage::OVERFLOW_SIZE;

  const DecoderBackward& a;
  const FromQuery from_query{a.weight_hq, QUERY_AT};
  const FromGates from_gates{a.weight_zh, GATES_AT};
  const Sources sources{a, GATES_AT + FromGates::Storage::OVERFLOW_SIZE};
  float dv = 0.f, dcontext_bias = 0.f;
  float query = 0.f, weight = 0.f, dweight = 0.f;  // this step's, loaded before they are needed
  Operand z = {}, dz = {};

  DEVICE float* dkeys() const { return sources.values + sources.count * E; }
  DEVICE float* dvalues() const { return dkeys() + sources.count * A; }

  DEVICE void start(i64) {
    clear_steps(a.dqueries, length_of(a.lengths, blockIdx.x, a.T), a.T, a.B, A);
    clear_shared(dkeys(), sources.count * (A + E));
    clear_shared(shared_query, STACKED<1>);
    clear_shared(shared_dfrom_x, STACKED<G>);
    if (writes_within(A)) shared_v[unit()] = a.v[unit()];
  }

  DEVICE void publish(i64 row, i64, const float* dfrom_x, float) {
    if (writes_within(H)) {
#pragma unroll
      for (int g = 0; g < G; ++g) shared_dfrom_x[g * WIDTH + unit()] = dfrom_x[g];
    }
    const int lane = threadIdx.x % 32;
    if (lane < sources.count)
      weight = a.kept_weights[row * a.S + lane], dweight = optional(a.dweights, row * a.S + lane);
    query = a.kept_queries[row * A + unit_within(A)];
    z = a.kept_contexts[row * E + unit_within(E)];
    if (a.dcontexts) dz = a.dcontexts[row * E + unit_within(E)];
  }

  DEVICE void gather(i64, const float*) {
    float dcontext = from_gates.multiply(shared_dfrom_x) + widen(dz);
    if (a.dcontext_bias) dcontext *= 1.f - widen(z) * widen(z);
    dcontext_bias += dcontext;
    if (writes_within(E)) shared_context[unit()] = dcontext;
    sources.each(weight, [&](int s, float w) {
      if (unit() < E) dvalues()[s * E + unit()] += w * dcontext;
    });
  }

  DEVICE float to_state(i64 row) {
    __syncthreads();  // the context's gradient is complete
    sources.score<E>([&](int s, int n) { return shared_context[n] * sources.values[s * E + n]; });

    const int lane = threadIdx.x % 32, n = unit_within(A);
    const float whole = lane < sources.count ? shared_scores[lane] + dweight : 0.f;
    const float dscore = weight * (whole - group_sum<32>(weight * whole));
    float dquery = 0.f;
    sources.each(dscore, [&](int s, float ds) {
      const float hidden = coarse_tanh(query + sources.keys[s * A + n]);
      const float dsum = ds * shared_v[n] * (1.f - hidden * hidden);
      dv = fmaf(ds, hidden, dv), dquery += dsum;
      if (unit() < A) dkeys()[s * A + n] += dsum;
    });
    dquery = group_sum<2>(dquery);
    if (writes_within(A)) put(a.dqueries + row * A + n, shared_query[n] = dquery);
    __syncthreads();  // the query's gradient is complete
    return from_query.multiply(shared_query);
  }

  DEVICE void finish() {
    const i64 b = blockIdx.x;
    for (int n = threadIdx.x; n < a.S * A; n += THREADS)
      put(a.dkeys + b * a.S * A + n, n < sources.count * A ? dkeys()[n] : 0.f);
    for (int n = threadIdx.x; n < a.S * E; n += THREADS)
      put(a.dvalues + b * a.S * E + n, n < sources.count * E ? dvalues()[n] : 0.f);
    dv = group_sum<2>(dv);
    if (writes_within(A)) a.dv[b * A + unit()] = dv;
    if (writes_within(E) && a.dcontext_bias) a.dcontext_bias[b * E + unit()] = dcontext_bias;
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, 1) attention_decoder_forward(const DecoderForward a) {
  Attending side{a};
  run_forward(a, side);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) attention_decoder_backward(const DecoderBackward a) {
  Unattending side{a};
  run_backward(a, side);
  side.finish();
}
