// Register-blocked matrix products, and the weight layouts that feed them.
//
// An element of a product is one chain of multiply-adds in the order of k, whatever the tile. So a row's
// result does not depend on the other rows of its batch, bit for bit.
#pragma once

#include "runtime.h"

constexpr int64_t parts(int64_t count, int64_t most) { return (count + most - 1) / most; }

// The left operand, read one float at a time: element (m, k) is data[m * row + k * depth].
struct Left {
    const float* data;
    int64_t row, depth = 1;
};

// The right operand, read as vectors, in panels that are `width` vectors wide.
struct Right {
    float* data = nullptr;
    int64_t depth = 0, columns = 0, width = 1, stride = 0, panel = 0;

    Right() = default;
    // Room for a packed matrix, whose panels are each contiguous.
    Right(Scratch& scratch, int64_t depth, int64_t columns);
    // A row-major matrix in place. Its rows must be readable up to a whole vector.
    Right(const float* data, int64_t stride, int64_t depth, int64_t columns);

    // A packed matrix in memory that the caller holds, `size()` floats of it.
    static Right packed_at(float* data, int64_t depth, int64_t columns);
    int64_t size() const { return parts(columns, stride) * panel; }

    float* address(int64_t k, int64_t column) const {
        const int64_t v = column / LANES;
        return data + v / width * panel + k * stride + v % width * LANES;
    }

    // Those of `count` vectors from `column` on, at k = 0.
    void addresses(int64_t column, int64_t count, const float** to) const {
        const float* start = data + column / LANES / width * panel;
        for (int64_t i = 0, v = column / LANES % width; i < count; ++i) {
            to[i] = start + v * LANES;
            if (++v == width) v = 0, start += panel;
        }
    }

    // Fills the vector of columns at `column` from up to LANES rows of `depth` floats; zeros past `count` rows.
    void pack_vector(int64_t column, const float* rows, int64_t row_stride, int64_t count) const;
};

// What a product is added to: nothing, one row (a bias, readable up to a whole vector), or the output itself.
struct Start {
    const float* bias = nullptr;
    bool accumulate = false;
    Start from(int64_t column) const { return {bias ? bias + column : nullptr, accumulate}; }
};
constexpr Start ACCUMULATE{nullptr, true};

// out (rows, b.columns) = start + a · b, on the calling thread.
void matmul(int64_t rows, Left a, const Right& b, float* out, int64_t out_stride, Start start = {});

// A weight as PyTorch holds it: `gates` blocks of (rows, columns), stacked. The kernels pad each block to whole
// lines, and keep gate g in slot (g + rotation) % gates.
struct WeightShape {
    int64_t gates, rows, columns, rotation = 0;
    int64_t stride = columns;  // from row to row. It is more where the weight is some columns of a wider one
    int64_t padded_rows() const { return gates * padded(rows); }
    int64_t offset(int64_t gate) const { return (gate + rotation) % gates * padded(rows); }
    int64_t gate_at(int64_t offset) const { return (offset / padded(rows) + gates - rotation) % gates; }
};

// A weight, packed for x · Wᵀ (forward) or for dy · W (backward). The team fills it together.
class PackedWeight : public Right {
  public:
    enum Use { FORWARD, BACKWARD };
    PackedWeight() = default;
    PackedWeight(Scratch& scratch, const float* weight, WeightShape shape, Use use);
    explicit operator bool() const { return weight; }
    void pack() const;

  private:
    void pack_transposed() const;
    void pack_rows() const;
    const float* weight = nullptr;
    WeightShape shape{};
    Use use{};
};

struct Rows {
    float* data = nullptr;
    int64_t stride = 0;
    float* operator[](int64_t row) const { return data + row * stride; }
    Rows from(int64_t row, int64_t column = 0) const { return {data + row * stride + column, stride}; }
    operator Left() const { return {data, stride}; }
};

INLINE Rows take_rows(Scratch& scratch, int64_t count, int64_t width) { return {scratch.take(count * staggered(width)), staggered(width)}; }

// out = dyᵀ · x over `count` rows, in PyTorch's layout. The team shares the work. Does nothing without `out`.
void weight_gradient(float* out, WeightShape shape, int64_t count, Rows dy, Rows x);
// Some rows of the same, on the calling thread. `count` is at least 1.
void weight_gradient_rows(float* out, WeightShape shape, Range rows, int64_t count, Rows dy, Rows x, Start start);
