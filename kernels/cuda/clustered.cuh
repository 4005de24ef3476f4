// A (G·H,H) matrix that is spread over a cluster, its products, and each thread's place. clustered.cu says who
// owns what. Needs common.cuh, G, BLOCKS, SLOTS and THREADS.

#include "cluster.cuh"
#include "share.cuh"

// The float4s of the vector that a thread reads in the backward product: a quarter of the block's gates.
constexpr int QUARTER = (G * UNITS + 15) / 16;
constexpr int PARTS_AT_ONCE = THREADS > 256 ? 4 : BLOCKS;  // a larger block has fewer registers a thread

struct alignas(G == 1 ? 4 : 16) Gates { float of[G]; };

// What crosses blocks has two buffers: a step writes one while slower blocks still read the other.
struct alignas(16) ForwardShared {
  float seen[2][SLOTS][THREADS];
  Gates partial[SLOTS][BLOCKS][UNITS];
};

struct alignas(16) BackwardShared {
  float dfrom_h[SLOTS][16 * QUARTER];  // unit u of gate g is at g·UNITS + u
  float partial[2][SLOTS][BLOCKS][UNITS];
};

static_assert(sizeof(ForwardShared) == FORWARD_BYTES && sizeof(BackwardShared) == BACKWARD_BYTES);

DEVICE int rank() { return blockIdx.x % BLOCKS; }

// Neighbouring sequences go to different clusters, which evens out a batch that is sorted by length.
DEVICE unsigned sequence_in(int slot) { return slot * (gridDim.x / BLOCKS) + blockIdx.x / BLOCKS; }

template <class Arguments>
DEVICE int length_in(const Arguments& a, int slot) {
  return sequence_in(slot) < a.B ? length_of(a.lengths, sequence_in(slot), a.T) : 0;
}

// A thread's place in the cell. Past H or B it reads the last unit or sequence, and writes no result.
struct Place {
  int slot, unit, j, length, watched;
  i64 b;
  bool real;

  template <class Arguments>
  DEVICE explicit Place(const Arguments& a) : slot(threadIdx.x / UNITS), unit(threadIdx.x % UNITS) {
    j = min(rank() * UNITS + unit, H - 1), b = sequence_in(slot) < a.B ? sequence_in(slot) : a.B - 1;
    real = rank() * UNITS + unit < H && sequence_in(slot) < a.B;
    length = length_in(a, slot), watched = threadIdx.x % 32 < SLOTS ? length_in(a, threadIdx.x % 32) : 0;
  }

  // A bit for each slot that has this step, the same in the whole cluster. Lane n watches slot n.
  DEVICE unsigned live_slots(int step) const { return __ballot_sync(ALL_LANES, step < watched); }
};

// Takes up a weight's load before the time loop. Otherwise its first use in each product would wait for a
// group of loads, which by then holds the next step's inputs.
DEVICE float4 settled(float4 w) { return make_float4(w.x + 0.f, w.y + 0.f, w.z + 0.f, w.w + 0.f); }

// The block's part of W·v. A thread owns an eighth of one unit's row in every gate. Neighbouring threads read
// the same float4 of v, which shared memory broadcasts, and it feeds 4·G multiply-adds in each.
struct OwnRows {
  static constexpr int CHUNKS = UNITS / 4;
  Share<CHUNKS * G, HELD_WEIGHTS> share;

  DEVICE explicit OwnRows(const Weight* matrix) : share(FORWARD_BYTES / 16) {
    const int j = rank() * UNITS + threadIdx.x % UNITS, first = threadIdx.x / UNITS * UNITS;
    share.fill([&](int n) {
      return settled(load_four<H>(matrix, n / CHUNKS * H + j, first + n % CHUNKS * 4, j < H));
    });
  }

  DEVICE Gates multiply(const float* vector) const {
    Gates sums = {};
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; ++chunk) {
      const float4 v = reinterpret_cast<const float4*>(vector)[threadIdx.x / UNITS * CHUNKS + chunk];
#pragma unroll
      for (int g = 0; g < G; ++g) {
        const float4 w = share.get(g * CHUNKS + chunk);
        sums.of[g] = fmaf(w.w, v.w, fmaf(w.z, v.z, fmaf(w.y, v.y, fmaf(w.x, v.x, sums.of[g]))));
      }
    }
    return sums;
  }
};

// The block's part of Wᵀ·v. Four threads, eight lanes apart, own four columns and a quarter of the rows each.
struct OwnColumns {
  Share<QUARTER * 4, HELD_WEIGHTS> share;

  static DEVICE int quarter() { return threadIdx.x % 32 / 8; }
  static DEVICE int first_column() { return threadIdx.x / 32 * 32 + threadIdx.x % 8 * 4; }
  static DEVICE int column() { return first_column() + quarter(); }  // the one that `multiply` returns

  DEVICE explicit OwnColumns(const Weight* matrix) : share(BACKWARD_BYTES / 16) {
    share.fill([&](int n) {
      const int place = n % QUARTER * 16 + quarter() * 4 + n / QUARTER;
      const int gate = place / UNITS, j = rank() * UNITS + place % UNITS;
      return settled(load_four<H>(matrix, gate * H + j, first_column(), gate < G && j < H));
    });
  }

  DEVICE float multiply(const float* vector) const {
    float4 sum = make_float4(0.f, 0.f, 0.f, 0.f);
#pragma unroll
    for (int chunk = 0; chunk < QUARTER; ++chunk)
      add_rows<QUARTER>(sum, share, chunk, vector + 16 * chunk + quarter() * 4);
    return sum_across<16, 8>(sum);
  }

  // Each live slot's partial sum goes to the block that owns its unit.
  template <class Vectors, class Sums>
  DEVICE void send_products(unsigned slots, const Vectors& vectors, Sums& partial) const {
#pragma unroll 1
    for (; slots; slots &= slots - 1) {
      const int slot = __ffs(slots) - 1, j = column();
      store_in_block(j / UNITS, &partial[slot][rank()][j % UNITS], multiply(vectors[slot]));
    }
  }
};
