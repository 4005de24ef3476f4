// The output layer and its cross-entropy, over real tokens only.
//
// Threads take tokens, a block at a time, so that the softmax reads logits that are still in the cache. For the
// backward pass each row is left as e^(logit - max), less the row's sum at the target: the logits' gradient, up
// to one factor a row. That factor is applied to the H-wide operands, never to the V-wide rows.
#include "matmul.h"
#include "softmax.h"

namespace {

struct Inputs {
    float *hidden, *weight, *bias;
    const int64_t* targets;
};

struct Call {
    int64_t threads, N, H, V, backward;
    Inputs in;
    float *workspace, *losses;
    Inputs din;
};

constexpr int64_t BLOCK = 60;

struct Tokens {
    int64_t *index, count = 0;
    int threads;
    Workspace workspace;
    float* sums = nullptr;
    Rows terms;

    Tokens(const Call& call, Scratch& scratch) : index(scratch.take<int64_t>(call.N)), workspace(call.workspace) {
        for (int64_t n = 0; n < call.N; ++n)
            if (call.in.targets[n] >= 0) index[count++] = n;
        threads = threads_for(call.threads, double(count) * call.V * call.H);
        terms.stride = staggered(call.V);
        if (workspace) sums = workspace.take(padded(count));
        terms.data = workspace ? workspace.take(count * terms.stride) : scratch.take(threads * BLOCK * terms.stride);
    }
};

void forward(const Call& call, Scratch& scratch) {
    const int64_t H = call.H, V = call.V;
    const Tokens tokens(call, scratch);
    const PackedWeight weight(scratch, call.in.weight, {1, V, H}, PackedWeight::FORWARD);
    const Rows blocks{scratch.take(tokens.threads * BLOCK * staggered(H)), staggered(H)};
    float* const bias = scratch.take(padded(V));
    copy_padded(bias, call.in.bias, V);
    clear(call.losses, call.N);
    in_parallel(tokens.threads, [&] {
        weight.pack();
        barrier();
        const Range mine = share(tokens.count);
        const Rows hidden = blocks.from(thread_index() * BLOCK);
        for (int64_t first = mine.begin; first < mine.end; first += BLOCK) {
            const int64_t count = std::min(BLOCK, mine.end - first), *index = tokens.index + first;
            const Rows logits = tokens.terms.from(tokens.workspace ? first : thread_index() * BLOCK);
            for (int64_t r = 0; r < count; ++r) copy(hidden[r], call.in.hidden + index[r] * H, H);
            matmul(count, hidden, weight, logits.data, logits.stride, {bias});
            for (int64_t r = 0; r < count; ++r) {
                const int64_t target = std::min(call.in.targets[index[r]], V - 1);
                const float top = row_maximum(logits[r], V), shortfall = top - logits[r][target];
                const float total = sum_exponentials<true>(logits[r], V, top, logits[r]);
                call.losses[index[r]] = std::log(total) + shortfall;
                logits[r][target] -= total;
                if (tokens.sums) tokens.sums[first + r] = total;
            }
        }
    });
}

void backward(const Call& call, Scratch& scratch) {
    const int64_t H = call.H, V = call.V;
    const Tokens tokens(call, scratch);
    const PackedWeight weight(scratch, call.din.hidden ? call.in.weight : nullptr, {1, V, H}, PackedWeight::BACKWARD);
    const Rows scaled{scratch.take(tokens.count * staggered(H)), staggered(H)};
    const Rows dhidden{scratch.take(tokens.count * staggered(H)), staggered(H)};
    float* const factors = scratch.take(tokens.count);
    in_parallel(tokens.threads, [&] {
        weight.pack();
        clear_share(call.din.hidden, call.N * H);
        const Range mine = share(tokens.count);
        for (int64_t i = mine.begin; i < mine.end; ++i) {
            factors[i] = call.losses[tokens.index[i]] / tokens.sums[i];
            copy_padded(scaled[i], nullptr, H);
            add_scaled(scaled[i], factors[i], call.in.hidden + tokens.index[i] * H, H);
        }
        barrier();
        if (weight) {
            matmul(mine.size(), tokens.terms.from(mine.begin), weight, dhidden[mine.begin], dhidden.stride);
            for (int64_t i = mine.begin; i < mine.end; ++i) add_scaled(call.din.hidden + tokens.index[i] * H, factors[i], dhidden[i], H);
        }
        weight_gradient(call.din.weight, {1, V, H}, tokens.count, tokens.terms, scaled);
        if (call.din.bias) {
            const Range words = share(V, LINE);
            clear(call.din.bias + words.begin, words.size());
            for (int64_t i = 0; i < tokens.count; ++i)
                add_scaled(call.din.bias + words.begin, factors[i], tokens.terms[i] + words.begin, words.size());
        }
    });
}

void run(const Call& call, Scratch& scratch) { call.backward ? backward(call, scratch) : forward(call, scratch); }

}  // namespace

EXPORT(output_loss, run)
