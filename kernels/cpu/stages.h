// The tables that say how to run a compiled cell. kernels/signatures/scan.py describes them, and scan.py fills them.
#pragma once

#include <cstdint>

namespace stages {

using std::int64_t;

enum Area { KEPT, AHEAD, LOCAL, GRADS, AREAS };
// What picks a slot's row. SUMMED has a row for each thread, and they are added up at the end.
enum Kind { WEIGHT = AREAS, SHARED, ROW, TOKEN, SUMMED, KINDS };

struct Slot {
    float* data;  // null for an input of zeros, or an unwanted gradient
    int64_t kind, width;  // the width of a WEIGHT is the stride of its rows
};
struct Place {
    int64_t area, column;
};
struct Product {
    int64_t N, K, weight, source, operand;
    Place result;
    int64_t grad;
    Place back;
};
// Calls run(work, block) for each block of a large loop, on several threads. Given null, a stage runs them itself.
using ShareBlocks = void (*)(int64_t blocks, void (*run)(const void* work, int64_t block), const void* work);
// Generated code, or if `run` is null, a product.
struct Stage {
    void (*run)(float* const* pointers, int64_t S0, int64_t S1, ShareBlocks share);
    int64_t product;
};

template <class T>
struct List {
    const T* data;
    int64_t size;
    const T* begin() const { return data; }
    const T* end() const { return data + size; }
    const T& operator[](int64_t i) const { return data[i]; }
};

}  // namespace stages
