// The SC-LSTM's cost on its reading gates. Threads take rows. The workspace holds, for each step, the
// derivative of its charge with respect to ‖Δd‖, over ‖Δd‖.
#include <cmath>

#include "runtime.h"

namespace {

constexpr float ETA = 1e-4f, LOG_XI = 4.60517019f, KNEE = 4;

struct Inputs {
    float *acts, *d0;
    const int64_t* lengths;
};

struct Call {
    int64_t threads, T, B, D, backward;
    Inputs in;
    float *slopes, *cost;
    Inputs din;

    // Row b's d_t, for t from 0 to T, in the inputs or their gradients.
    float* d(const Inputs& p, int64_t t, int64_t b) const { return t ? row_of(p.acts, (t - 1) * B + b, D) : row_of(p.d0, b, D); }
};

void forward(const Call& call, int64_t b) {
    const int64_t D = call.D, length = length_of(call.in.lengths, b, call.T);
    vec mass{};
    for (int64_t j = 0; j < D; j += LANES) mass += magnitude(load(call.d(call.in, length, b) + j, D - j));
    float cost = sum(mass);
    for (int64_t t = 0; t < length; ++t) {
        const float *before = call.d(call.in, t, b), *after = call.d(call.in, t + 1, b);
        vec squares{};
        for (int64_t j = 0; j < D; j += LANES) {
            const vec move = load(after + j, D - j) - load(before + j, D - j);
            squares += move * move;
        }
        const float norm = std::sqrt(sum(squares)), exponent = std::min(norm, KNEE), curve = ETA * std::exp(LOG_XI * exponent);
        cost += curve * (1 + LOG_XI * (norm - exponent));
        if (call.slopes) call.slopes[b * call.T + t] = norm == 0 ? 0 : curve * LOG_XI / norm;
    }
    call.cost[b] = cost;
}

void backward(const Call& call, int64_t b) {
    const int64_t D = call.D, length = length_of(call.in.lengths, b, call.T);
    const float *slopes = call.slopes + b * call.T, dcost = call.cost[b];
    for (int64_t t = 0; t <= call.T; ++t) {
        float* const out = call.d(call.din, t, b);
        if (!out) continue;
        if (t > length) {
            clear(out, D);
            continue;
        }
        const float *before = call.d(call.in, std::max<int64_t>(t - 1, 0), b), *now = call.d(call.in, t, b);
        const float* after = call.d(call.in, std::min(t + 1, length), b);
        for (int64_t j = 0; j < D; j += LANES) {
            const vec d = load(now + j, D - j);
            vec gradient = t < length ? slopes[t] * (d - load(after + j, D - j)) : d > 0.f ? splat(1) : d < 0.f ? splat(-1) : d;
            if (t > 0) gradient += slopes[t - 1] * (d - load(before + j, D - j));
            store(out + j, D - j, dcost * gradient);
        }
    }
}

void run(const Call& call, Scratch&) {
    in_parallel(threads_for(call.threads, 8. * call.T * call.B * call.D), [&] {
        const Range mine = share(call.B);
        for (int64_t b = mine.begin; b < mine.end; ++b) call.backward ? backward(call, b) : forward(call, b);
    });
}

}  // namespace

EXPORT(gate_cost, run)
