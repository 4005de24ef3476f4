// A dropout mask from a hash of each element's index, a vector at a time. One thread: it is bound by its stores.
#include "runtime.h"

namespace {

struct Call {
    int64_t threads, count, threshold, seed;
    float* mask;
};

void run(const Call& call, Scratch&) {
    const std::uint32_t keys[] = {std::uint32_t(call.seed), std::uint32_t(call.seed >> 32)}, threshold = call.threshold;
    const vec kept = splat(1 / (1 - threshold / 4294967296.));
    bits index;
    for (int i = 0; i < LANES; ++i) index[i] = i;
    for (int64_t j = 0, count = call.count; j < count; j += LANES, index += LANES) {
        bits hash = index;
        UNROLLED for (const std::uint32_t key : keys) {
            hash = (hash ^ key) * 0x9E3779B1u;
            hash = (hash ^ hash >> 15) * 0x85EBCA6Bu;
            hash ^= hash >> 13;
        }
        store(call.mask + j, count - j, hash >= threshold ? kept : vec{});
    }
}

}  // namespace

EXPORT(dropout_mask, run)
