// Weight matrices that stay on the multiprocessor for a whole sequence, and their products with a vector
// in shared memory.
//
// A block has 2·WIDTH threads, and the pair (2j, 2j+1) ends each product holding result j. A thread keeps
// its share of a matrix as float4s: the first HELD in registers, the rest in dynamic shared memory. They are
// numbered so that a product alternates between the two kinds, and reads of the rest overlap its arithmetic.
// Each float4 read from the vector feeds up to 16 multiply-adds, so shared memory is not the bottleneck.
//
// WIDTH is a multiple of 16 that covers every size. Weights beyond a size are zero, and so must vectors be.

#include "common.cuh"

constexpr int THREADS = 2 * WIDTH;

DEVICE int unit() { return threadIdx.x / 2; }
DEVICE int twin() { return threadIdx.x % 2; }

// Columns `first` to `first + 3` of a row of a (·,K) matrix, or zeros where there are none.
template <int K>
DEVICE float4 load_four(const Weight* matrix, int row, int first, bool present) {
  struct alignas(4 * sizeof(Weight)) Four { Weight x, y, z, w; };
  const Weight* at = matrix + row * K + first;
  float4 four = make_float4(0.f, 0.f, 0.f, 0.f);
  if constexpr (K % 4 == 0) {
    if (present && first < K) {
      const Four raw = *reinterpret_cast<const Four*>(at);
      four = make_float4(widen(raw.x), widen(raw.y), widen(raw.z), widen(raw.w));
    }
  } else {
    if (present && first < K) four.x = widen(at[0]);
    if (present && first + 1 < K) four.y = widen(at[1]);
    if (present && first + 2 < K) four.z = widen(at[2]);
    if (present && first + 3 < K) four.w = widen(at[3]);
  }
  return four;
}

// One thread's COUNT float4s. Every index into `held` is a constant once the loops are unrolled.
template <int COUNT, int MOST_HELD>
struct Share {
  static constexpr int HELD = COUNT < MOST_HELD ? COUNT : MOST_HELD;
  static constexpr int OVERFLOW_SIZE = (COUNT - HELD) * THREADS;  // the block's float4s in shared memory
  float4 held[HELD ? HELD : 1];
  float4* overflow;

  DEVICE explicit Share(int offset) : overflow(dynamic_shared + offset + threadIdx.x) {}

  DEVICE float4 get(int n) const {
    return n < HELD ? held[n < HELD ? n : 0] : overflow[(n - HELD) * THREADS];
  }

  // The overflow goes first and in a rolled loop, so that its loads never compete with `held` for registers.
  template <class Load>
  DEVICE void fill(Load load) {
#pragma unroll 4
    for (int n = HELD; n < COUNT; ++n) overflow[(n - HELD) * THREADS] = load(n);
#pragma unroll
    for (int n = 0; n < HELD; ++n) held[n] = load(n);
  }
};

// W·v for W of shape (GATES·N, K). A pair owns row j of every gate, and its threads alternate along it.
template <int GATES, int N, int K, int MOST_HELD>
struct Rows {
  static constexpr int CHUNKS = (K + 7) / 8;
  static constexpr int UNROLLED = MOST_HELD ? CHUNKS : 2;  // unrolled in full, reads of shared weights spill
  using Storage = Share<CHUNKS * GATES, MOST_HELD>;
  Storage share;

  DEVICE Rows(const Weight* matrix, int offset) : share(offset) {
    share.fill([&](int n) {
      return load_four<K>(matrix, n / CHUNKS * N + unit(), n % CHUNKS * 8 + twin() * 4, unit() < N);
    });
  }

  DEVICE void multiply(const float* vector, float (&sums)[GATES]) const {
#pragma unroll
    for (int g = 0; g < GATES; ++g) sums[g] = 0.f;
#pragma unroll UNROLLED
    for (int chunk = 0; chunk < CHUNKS; ++chunk) {
      const float4 v = reinterpret_cast<const float4*>(vector)[2 * chunk + twin()];
#pragma unroll
      for (int g = 0; g < GATES; ++g) {
        const float4 w = share.get(g * CHUNKS + chunk);
        sums[g] = fmaf(w.w, v.w, fmaf(w.z, v.z, fmaf(w.y, v.y, fmaf(w.x, v.x, sums[g]))));
      }
    }
#pragma unroll
    for (int g = 0; g < GATES; ++g) sums[g] = group_sum<2>(sums[g]);
  }
};

// The length of a vector that `Columns` reads, which holds row n of gate g at g·WIDTH + n.
template <int GATES>
constexpr int STACKED = (GATES * WIDTH + 31) / 32 * 32;

// Wᵀ·v for W of shape (GATES·N, K). Eight threads own four columns, and an eighth of the rows each.
template <int GATES, int N, int K, int MOST_HELD>
struct Columns {
  static constexpr int CHUNKS = STACKED<GATES> / 32;
  using Storage = Share<CHUNKS * 4, MOST_HELD>;
  Storage share;

  DEVICE Columns(const Weight* matrix, int offset) : share(offset) {
    share.fill([&](int n) {
      const int place = n % CHUNKS * 32 + threadIdx.x % 8 * 4 + n / CHUNKS;
      const int gate = place / WIDTH, row = place % WIDTH;
      return load_four<K>(matrix, gate * N + row, threadIdx.x / 8 * 4, gate < GATES && row < N);
    });
  }

  DEVICE float multiply(const float* vector) const {
    float4 sum = make_float4(0.f, 0.f, 0.f, 0.f);
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; ++chunk) {
      const float4 four = reinterpret_cast<const float4*>(vector)[8 * chunk + threadIdx.x % 8];
      const float v[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float4 w = share.get(i * CHUNKS + chunk);
        sum = make_float4(fmaf(w.x, v[i], sum.x), fmaf(w.y, v[i], sum.y), fmaf(w.z, v[i], sum.z),
                          fmaf(w.w, v[i], sum.w));
      }
    }
    // Each exchange gives away the columns that the other thread keeps: 4 shuffles in place of 12.
    const bool upper = threadIdx.x & 4, odd = threadIdx.x & 2;
    const float first = (upper ? sum.z : sum.x) + __shfl_xor_sync(ALL_LANES, upper ? sum.x : sum.z, 4);
    const float second = (upper ? sum.w : sum.y) + __shfl_xor_sync(ALL_LANES, upper ? sum.y : sum.w, 4);
    return group_sum<2>((odd ? second : first) + __shfl_xor_sync(ALL_LANES, odd ? first : second, 2));
  }
};
