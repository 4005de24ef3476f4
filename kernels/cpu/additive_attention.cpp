// Additive attention for many queries. Forward, threads take queries. Backward, they take rows of the batch,
// since a row's queries all add to the gradients of its keys and values. The workspace holds the weights.
#include "attend.h"

namespace {

struct Inputs {
    float *query, *keys, *v, *values;
    const int64_t* lengths;
    Sources sources() const { return {keys, values, v}; }
};

struct Call {
    int64_t threads, B, Q;
    SourceSizes n;
    int64_t backward;
    Inputs in;
    float *workspace, *context, *weights;
    Inputs din;
};

void run(const Call& call, Scratch& scratch) {
    const int64_t B = call.B, Q = call.Q, S = call.n.S, A = call.n.A, E = call.n.E;
    const int threads = threads_for(call.threads, double(B) * Q * S * (20 * A + E));
    const SourceBatch sources(scratch, B, call.n, call.in.sources(), call.din.sources(), call.in.lengths);
    Tasks queries(B * Q, std::clamp<int64_t>(B * Q / (4 * threads), 1, std::max<int64_t>(Q, 1))), rows(B);
    if (!call.backward)
        return in_parallel(threads, [&] {
            queries.each([&](int64_t i) {
                attend(call.n, sources.real(i / Q), sources.row(i / Q), call.in.query + i * A, call.weights + i * S, call.context + i * E);
                if (call.workspace) copy(call.workspace + i * S, call.weights + i * S, S);
            });
        });
    float* const spare = scratch.take(threads * padded(S));
    in_parallel(threads, [&] {
        float* const dweights = spare + thread_index() * padded(S);
        rows.each([&](int64_t b) {
            sources.clear_gradients(b);
            for (int64_t i = b * Q; i < (b + 1) * Q; ++i) {
                copy_padded(dweights, row_of(call.weights, i, S), S);
                attend_backward(call.n, sources.real(b), sources.row(b), call.in.query + i * A, call.workspace + i * S, dweights,
                                row_of(call.context, i, E), row_of(call.din.query, i, A), sources.gradient_row(b));
            }
        });
    });
    sources.sum_gradients(B);
}

}  // namespace

EXPORT(additive_attention, run)
