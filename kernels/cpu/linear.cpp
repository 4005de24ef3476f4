// x · Wᵀ + b, for the output layer in decoding. Threads take rows.
#include "matmul.h"

namespace {

struct Call {
    int64_t threads, N, H, V;
    const float *x, *weight, *bias;
    float* out;
};

void run(const Call& call, Scratch& scratch) {
    const int64_t H = call.H, V = call.V;
    const PackedWeight weight(scratch, call.weight, {1, V, H}, PackedWeight::FORWARD);
    Right unpadded = weight;
    unpadded.columns = V;
    in_parallel(threads_for(call.threads, double(call.N) * H * V), [&] {
        weight.pack();
        barrier();
        const Range mine = share(call.N);
        matmul(mine.size(), {call.x + mine.begin * H, H}, unpadded, call.out + mine.begin * V, V, {call.bias});
    });
}

}  // namespace

EXPORT(linear, run)
