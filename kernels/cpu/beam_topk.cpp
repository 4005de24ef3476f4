// One step of beam pruning. Threads take rows of the batch; where rows are fewer than threads, a row's parents
// are split into parts, whose shortlists are merged in order.
#include "runtime.h"
#include "shortlist.h"

namespace {

struct Call {
    int64_t threads, B, K, V, k;
    const float *logits, *scores;
    const bool* banned;
    float* best;
    int64_t *parents, *tokens;
};

void run(const Call& call, Scratch& scratch) {
    const int64_t B = call.B, K = call.K, V = call.V, k = call.k;
    const int threads = threads_for(call.threads, 30. * B * K * V);
    const int64_t parts = std::min(K, (threads + B - 1) / B);
    std::vector<Shortlist> lists;
    for (int64_t task = 0; task < B * parts; ++task) lists.emplace_back(scratch, k);
    Tasks tasks(B * parts);
    in_parallel(threads, [&] {
        tasks.each([&](int64_t task) {
            const int64_t b = task / parts, part = task % parts;
            lists[task].reset();
            for (int64_t parent = K * part / parts; parent < K * (part + 1) / parts; ++parent) {
                const int64_t row = b * K + parent;
                const bool* banned = row_of(call.banned, row, V);
                const auto allowed = [=](int64_t token) { return !(banned && banned[token]); };
                lists[task].offer_parent(call.logits + row * V, nullptr, V, call.scores[row], parent, true, allowed);
            }
        });
        const Range mine = share(B);
        for (int64_t b = mine.begin; b < mine.end; ++b) {
            Shortlist* const list = &lists[b * parts];
            for (int64_t part = 1; part < parts; ++part)
                for (int i = 0; i < k; ++i) list->offer(list[part].scores[i], list[part].indices[i]);
            for (int i = 0; i < k; ++i) {
                call.best[b * k + i] = list->scores[i];
                call.parents[b * k + i] = list->indices[i] / V, call.tokens[b * k + i] = list->indices[i] % V;
            }
        }
    });
}

}  // namespace

EXPORT(beam_topk, run)
