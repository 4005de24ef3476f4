// Independent fused multiply-adds on registers, as many as keep every unit busy. Returns the flops done.
#include "../../kernels/cpu/runtime.h"

extern "C" __attribute__((visibility("default"))) double multiply_adds(int threads, int64_t repeats) {
    constexpr int CHAINS = 12;
    static volatile float opaque = 0.5f;
    in_parallel(threads, [&] {
        const vec factor = splat(opaque), term = splat(opaque);
        vec chains[CHAINS];
        UNROLLED for (int i = 0; i < CHAINS; ++i) chains[i] = splat(opaque + i);
        for (int64_t n = repeats; n > 0; --n)
            UNROLLED for (int i = 0; i < CHAINS; ++i) chains[i] = chains[i] * factor + term;
        UNROLLED for (int i = 1; i < CHAINS; ++i) chains[0] += chains[i];
        if (sum(chains[0]) == 0) opaque = 1;
    });
    return 2. * LANES * CHAINS * repeats * threads;
}
