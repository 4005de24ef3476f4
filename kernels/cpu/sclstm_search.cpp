// The whole slot-complete beam search of one SC-LSTM generator, as `decoding.beam_search` would run it.
//
// Threads take acts. An act's hypotheses, state and logits stay in that thread's cache from the first word to
// the last, only live hypotheses are computed, and a word's input projection is computed once, at its first
// use, and then looked up. All of an act's hypotheses have the same live features, so the reading gate is a
// small matrix product. The beam is at most 64.
#include "cells/lstm.h"
#include "matmul.h"
#include "shortlist.h"

namespace {

using Cell = LstmCell<true>;
using Entry = std::uint8_t;
constexpr Entry BANNED = 0, FREE = 1, OWED = 2;  // the table of decoding/constraints.py

struct Call {
    int64_t threads, B, H, D, V, beam, candidates, max_length, boundary;
    const float *words, *weight_ih, *weight_hh, *weight_ir, *weight_hr, *weight_dc, *bias, *bias_r;
    const float *weight_dg, *weight_dr, *weight_out, *bias_out, *d0, *act_bias;
    const Entry* table;
    const int64_t* debts;
    // For each act, room for candidates + beam finished hypotheses. An unused place has the length -1.
    float* scores;
    std::int32_t *lengths, *tokens;
};

struct Weights {
    const PackedWeight ih, hh, out;
    float *bias, *bias_out;

    Weights(const Call& call, Scratch& scratch)
        : ih(scratch, call.weight_ih, {4, call.H, call.H}, PackedWeight::FORWARD),
          hh(scratch, call.weight_hh, {4, call.H, call.H}, PackedWeight::FORWARD),
          out(scratch, call.weight_out, {1, call.V, call.H}, PackedWeight::FORWARD),
          bias(scratch.take(4 * padded(call.H))), bias_out(scratch.take(padded(call.V))) {
        for (int g = 0; g < 4; ++g) copy_padded(bias + g * padded(call.H), row_of(call.bias, g, call.H), call.H);
        copy_padded(bias_out, call.bias_out, call.V);
    }
};

// The live hypotheses of one step.
struct Beam {
    int count;
    Rows state;  // [x | h | d | c]
    Entry* tables;
    struct {
        float score;
        int64_t word, debt, place;  // `place` is its rank among the picks of the step that made it
    } of[MAX_K];
};

// One thread's search, reused from act to act.
class Searcher {
  public:
    Searcher(const Call& call, const Weights& weights, int64_t most_live, Scratch& scratch)
        : call(call), weights(weights), H(call.H), Hp(padded(H)), V(call.V), K(call.beam), Lp(padded(most_live)),
          D_AT(2 * Hp), C_AT(D_AT + Lp), kept(rows(scratch, K, Cell::KEPT * Hp)), gates(rows(scratch, K, Lp)),
          logits(rows(scratch, K, V)), projections(rows(scratch, V, 4 * Hp)), unseen(rows(scratch, K, H)),
          reader(rows(scratch, 2 * Hp + Lp + 1, Lp)), feeder(rows(scratch, Lp + 1, 5 * Hp)),
          live(scratch.take<int64_t>(Lp)), projection_of(scratch.zeros<float*>(V)),
          picks(scratch.take<int64_t>(call.max_length * K)) {
        for (Beam& beam : beams) beam.state = rows(scratch, K, C_AT + Hp), beam.tables = scratch.take<Entry>(K * V);
    }

    void search(int64_t b) {
        Beam *now = beams, *next = beams + 1;
        begin(b, *now);
        const int64_t room = call.candidates + K;
        std::fill_n(call.lengths + b * room, room, -1);
        for (int64_t t = 0, ended = 0; t < call.max_length && now->count && ended < call.candidates; ++t, std::swap(now, next)) {
            advance(*now);
            Shortlist best;
            best.reset(K);
            for (int r = 0; r < now->count; ++r) {
                const Entry *table = now->tables + r * V, floor = now->of[r].debt >= call.max_length - 1 - t ? FREE : BANNED;
                best.offer_parent(logits[r], V, now->of[r].score, r, [=](int64_t word) { return table[word] > floor; });
            }
            next->count = 0;
            for (int i = 0; i < K && best.scores[i] != -INFINITY; ++i) {
                const int64_t parent = best.indices[i] / V, word = best.indices[i] % V;
                picks[t * K + i] = now->of[parent].place * V + word;
                if (word == call.boundary || std::isnan(best.scores[i])) finish(b * room + ended++, best.scores[i], t, i);
                else extend(*now, parent, word, best.scores[i], i, *next);
            }
        }
    }

  private:
    static Rows rows(Scratch& scratch, int64_t count, int64_t width) { return {scratch.take(count * staggered(width)), staggered(width)}; }

    // Gathers the act's weights. `reader` maps [x | h | d] to the reading gates, and `feeder` maps d to the
    // four gates and the act's slot. The last row of each is its bias.
    void begin(int64_t b, Beam& beam) {
        const int64_t D = call.D;
        L = 0;
        for (int64_t f = 0; f < D; ++f)
            if (call.d0[b * D + f] != 0) live[L++] = f;
        clear(reader.data, (C_AT + 1) * reader.stride), clear(feeder.data, Lp * feeder.stride), clear(beam.state[0], C_AT + Hp);
        copy_padded(feeder[Lp], call.act_bias + b * H, H);
        for (int64_t l = 0; l < L; ++l) {
            const int64_t f = live[l];
            for (int64_t j = 0; j < H; ++j) {
                reader[j][l] = call.weight_ir[f * H + j], reader[Hp + j][l] = call.weight_hr[f * H + j];
                feeder[l][4 * Hp + j] = call.weight_dc[j * D + f];
                for (int g = 0; call.weight_dg && g < 4; ++g) feeder[l][g * Hp + j] = call.weight_dg[(g * H + j) * D + f];
            }
            for (int64_t m = 0; call.weight_dr && m < L; ++m) reader[D_AT + m][l] = call.weight_dr[f * D + live[m]];
            reader[C_AT][l] = call.bias_r ? call.bias_r[f] : 0;
            beam.state[0][D_AT + l] = call.d0[b * D + f];
        }
        L = std::max<int64_t>(L, 1);  // an act with no features has one that is zero
        beam.count = 1, beam.of[0] = {0, call.boundary, call.debts[b], 0};
        std::memcpy(beam.tables, call.table + b * V, V);
    }

    void project_unseen_words(const Beam& beam) {
        int64_t count = 0;
        for (int r = 0; r < beam.count; ++r) {
            const int64_t word = beam.of[r].word;
            if (projection_of[word]) continue;
            projection_of[word] = projections[projected + count];
            copy(unseen[count++], call.words + word * H, H);
        }
        matmul(count, unseen, weights.ih, projections[projected], projections.stride, {weights.bias});
        projected += count;
    }

    // One step of the SC-LSTM and the output layer, for every live hypothesis.
    void advance(const Beam& beam) {
        const int64_t n = beam.count;
        const Rows state = beam.state, h = state.from(0, Hp), d = state.from(0, D_AT);
        project_unseen_words(beam);
        for (int64_t r = 0; r < n; ++r) {
            copy_padded(state[r], call.words + beam.of[r].word * H, H);
            copy(kept[r], projection_of[beam.of[r].word], 4 * Hp);
        }
        matmul(n, h, weights.hh, kept.data, kept.stride, ACCUMULATE);
        if (call.weight_dg) matmul(n, d, {feeder.data, feeder.stride, L, 4 * Hp}, kept.data, kept.stride, ACCUMULATE);
        const Right reading(reader.data, reader.stride, D_AT + (call.weight_dr ? L : 0), padded(L));
        matmul(n, state, reading, gates.data, gates.stride, {reader[C_AT]});
        for (int64_t r = 0; r < n; ++r)
            for (int64_t l = 0; l < L; l += LANES) at(d[r] + l) *= sigmoid(at(gates[r] + l));
        matmul(n, d, {feeder.data + 4 * Hp, feeder.stride, L, Hp}, kept.data + Cell::ACT_SLOT * Hp, kept.stride, {feeder[Lp]});
        for (int64_t r = 0; r < n; ++r)
            for (int64_t j = 0; j < Hp; j += LANES) {
                vec new_h, c = at(state[r] + C_AT + j);
                Cell::forward({kept[r] + j, Hp}, new_h, c);
                at(h[r] + j) = new_h, at(state[r] + C_AT + j) = c;
            }
        matmul(n, h, weights.out, logits.data, logits.stride, {weights.bias_out});
    }

    void extend(const Beam& now, int64_t parent, int64_t word, float score, int64_t place, Beam& next) const {
        const int r = next.count++;
        copy(next.state[r] + Hp, now.state[parent] + Hp, C_AT);
        Entry* const table = static_cast<Entry*>(std::memcpy(next.tables + r * V, now.tables + parent * V, V));
        const bool paid = table[word] >= OWED;
        if (paid) table[word] = table[word] == OWED ? BANNED : table[word] - 1;
        next.of[r] = {score, word, now.of[parent].debt - paid, place};
        table[call.boundary] = next.of[r].debt ? BANNED : OWED;
    }

    void finish(int64_t index, float score, int64_t length, int64_t place) const {
        call.scores[index] = score, call.lengths[index] = length;
        for (int64_t t = length; t > 0; --t) {
            place = picks[t * K + place] / V;
            call.tokens[index * call.max_length + t - 1] = picks[(t - 1) * K + place] % V;
        }
    }

    const Call& call;
    const Weights& weights;
    const int64_t H, Hp, V, K, Lp, D_AT, C_AT;
    const Rows kept, gates, logits, projections, unseen, reader, feeder;
    int64_t* const live;
    float** const projection_of;
    int64_t* const picks;  // for each step and place: the parent's place · V + the word
    int64_t L = 0, projected = 0;
    Beam beams[2];
};

void run(const Call& call, Scratch& scratch) {
    int64_t most_live = 1;
    for (const float* d0 = call.d0; d0 < call.d0 + call.B * call.D; d0 += call.D)
        most_live = std::max<int64_t>(most_live, call.D - std::count(d0, d0 + call.D, 0.f));
    const Weights weights(call, scratch);
    const int threads = std::min(call.threads, call.B);
    std::vector<Searcher> searchers;
    for (int i = 0; i < threads; ++i) searchers.emplace_back(call, weights, most_live, scratch);
    in_parallel(threads, [&] {
        weights.ih.pack(), weights.hh.pack(), weights.out.pack();
        barrier();
#pragma omp for schedule(dynamic)
        for (int64_t b = 0; b < call.B; ++b) searchers[thread_index()].search(b);
    });
}

}  // namespace

EXPORT(sclstm_search, run)
