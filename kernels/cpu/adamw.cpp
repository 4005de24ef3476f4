// AdamW over a list of tensors, with the gradients' joint norm clipped: two passes in one call. Each thread
// takes the same share of each tensor at every step, so its moments stay in its own cache.
#include <cmath>

#include "runtime.h"

namespace {

constexpr float BETA1 = 0.9f, BETA2 = 0.999f, EPSILON = 1e-8f, MAX_NORM = 5;

struct Tensor {
    int64_t size;
    float *weight, *gradient, *mean, *square;
};

struct Call {
    int64_t threads, count;
    const Tensor* tensors;
    const float *rate, *decay;
    float* steps;
};

void run(const Call& call, Scratch& scratch) {
    double elements = 0;
    for (int64_t i = 0; i < call.count; ++i) elements += call.tensors[i].size;
    const int threads = threads_for(call.threads, 20 * elements);
    double* const parts = scratch.zeros<double>(threads);
    const double step = ++*call.steps;
    const float kept = 1 - *call.rate * *call.decay, stride = *call.rate / (1 - std::pow(0.9, step));
    const float unbias = 1 / std::sqrt(1 - std::pow(0.999, step));
    in_parallel(threads, [&] {
        double squares = 0;
        for (const Tensor* t = call.tensors; t < call.tensors + call.count; ++t) {
            const Range mine = share(t->size, LINE);
            for (int64_t j = mine.begin; j < mine.end; j += 256)
                squares += dot(t->gradient + j, t->gradient + j, std::min<int64_t>(256, mine.end - j));
        }
        parts[thread_index()] = squares;
        barrier();
        squares = 0;
        for (int i = 0; i < threads; ++i) squares += parts[i];
        const float scale = 1 / std::max(std::sqrt(squares) / MAX_NORM, 1.);
        for (const Tensor* tensor = call.tensors; tensor < call.tensors + call.count; ++tensor) {
            const Tensor t = *tensor;
            const Range mine = share(t.size, LINE);
            for (int64_t j = mine.begin; j < mine.end; j += LANES) {
                const int64_t n = mine.end - j;
                const vec gradient = scale * load(t.gradient + j, n);
                const vec mean = BETA1 * load(t.mean + j, n) + 0.1f * gradient;
                const vec square = BETA2 * load(t.square + j, n) + 0.001f * gradient * gradient;
                store(t.mean + j, n, mean), store(t.square + j, n, square);
                store(t.weight + j, n, kept * load(t.weight + j, n) - stride * mean / (sqrt(square) * unbias + EPSILON));
            }
        }
    });
}

}  // namespace

EXPORT(adamw, run)
