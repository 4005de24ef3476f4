// The attention decoder: a layer (layer.h) with attention as its Side.
//
// The query and the context's share of the gates are matrix products over a step's live rows. A row belongs to
// one thread throughout, so that thread alone adds to the gradients of its keys and values.
#include "attend.h"
#include "cells/gru.h"
#include "cells/lstm.h"
#include "layer.h"

namespace {

struct Inputs {
    float *x, *keys, *values, *v, *weight_ih, *weight_hh, *weight_zh, *weight_hq, *weight_iq;
    float *bias_ih, *bias_hh, *context_bias, *h0, *c0;
    const int64_t *lengths, *source_lengths;

    LayerInputs layer() const { return {x, weight_ih, weight_hh, bias_ih, bias_hh, h0, c0, nullptr, lengths}; }
    Sources sources() const { return {keys, values, v}; }
};

struct Call {
    LayerSizes sizes;
    SourceSizes n;
    int64_t gru, backward;
    Inputs in;
    float* workspace;
    LayerOutputs out;
    float *contexts, *weights;
    Inputs din;
};

class Attention : public NoSide {
  public:
    template <class Cell>
    Attention(Layer<Cell>& layer, const Call& call)
        : call(call), schedule(layer.schedule), S(call.n.S), A(call.n.A), E(call.n.E), Ip(layer.Ip),
          sources(layer.scratch, schedule.B, call.n, call.in.sources(), call.din.sources(), call.in.source_lengths),
          queries(layer.records(A)), contexts(layer.records(E)), weights(layer.records(S)), dqueries(layer.grad_records(A)),
          spare(layer.rows(call.backward ? schedule.B : 0, padded(E) + S)),
          weight_zh(layer.add_weight({call.in.weight_zh, call.din.weight_zh, {Cell::GATES, layer.H, E, Cell::ROTATION},
                                      TimeLoop::EACH_STEP, contexts, layer.grads})),
          weight_hq(layer.add_weight({call.in.weight_hq, call.din.weight_hq, {1, A, layer.H},
                                      TimeLoop::EACH_STEP, layer.operands.from(0, Ip), dqueries})),
          weight_iq(layer.add_weight({call.in.weight_iq, call.din.weight_iq, {1, A, layer.I},
                                      TimeLoop::EACH_STEP, layer.operands, dqueries})) {}

    void begin(const Group& group) const {
        if (!call.backward) return schedule.clear_padding(group, call.contexts, E), schedule.clear_padding(group, call.weights, S);
        for (int64_t r = 0; r < group.size; ++r) {
            sources.clear_gradients(group.rows[r]);
            if (call.din.context_bias) clear(call.din.context_bias + group.rows[r] * E, E);
        }
    }

    void forward(const Step& step) const {
        const Rows query = queries.from(step.record), z = contexts.from(step.record), alpha = weights.from(step.record);
        weight_hq.multiply(step.live, step.operands.from(0, Ip), query);
        if (weight_iq) weight_iq.multiply(step.live, step.operands, query, ACCUMULATE);
        for (int64_t r = 0; r < step.live; ++r) {
            const int64_t b = step.group.rows[r], position = schedule.position(step.index, b);
            attend(call.n, sources.real(b), sources.row(b), query[r], alpha[r], z[r]);
            const float* bias = row_of(call.in.context_bias, b, E);
            for (int64_t j = 0; j < E; j += LANES)
                at(z[r] + j) = bias ? tanh(load(z[r] + j, E - j) + load(bias + j, E - j)) : load(z[r] + j, E - j);
            copy(call.contexts + position * E, z[r], E), copy(call.weights + position * S, alpha[r], S);
        }
        weight_zh.multiply(step.live, z, step.kept, ACCUMULATE, step.index);
    }

    void backward(const Step& step) const {
        const Rows dz = spare.from(step.group.first_place), dalpha = dz.from(0, padded(E)), dquery = dqueries.from(step.grad_record);
        weight_zh.multiply(step.live, step.grads, dz);
        for (int64_t r = 0; r < step.live; ++r) {
            const int64_t b = step.group.rows[r], position = schedule.position(step.index, b), token = step.record + r;
            if (call.contexts) add_scaled(dz[r], 1, call.contexts + position * E, E);
            for (int64_t j = 0; call.in.context_bias && j < E; j += LANES)
                at(dz[r] + j) *= 1.f - at(contexts[token] + j) * at(contexts[token] + j);
            if (call.din.context_bias) add_scaled(call.din.context_bias + b * E, 1, dz[r], E);
            copy_padded(dalpha[r], row_of(call.weights, position, S), S), copy_padded(dquery[r], nullptr, A);
            attend_backward(call.n, sources.real(b), sources.row(b), queries[token], weights[token], dalpha[r], dz[r],
                            dquery[r], sources.gradient_row(b));
        }
        const Rows dx = step.doperands;
        weight_hq.multiply(step.live, dquery, dx.from(0, Ip), ACCUMULATE);
        if (weight_iq && call.din.x) weight_iq.multiply(step.live, dquery, dx, ACCUMULATE);
    }

    void finish() const {
        if (thread_index() == 0) sources.sum_gradients(schedule.B);
    }

  private:
    const Call& call;
    const Schedule& schedule;
    const int64_t S, A, E, Ip;
    const SourceBatch sources;
    const Rows queries, contexts, weights, dqueries;
    const Rows spare;  // [dz | dα] for each row
    const Weight &weight_zh, &weight_hq, &weight_iq;
};

template <class Cell>
void run_cell(const Call& call, Scratch& scratch) {
    Layer<Cell> layer(scratch, call.sizes, call.in.layer(), call.din.layer(), false, call.backward, call.workspace);
    Attention side(layer, call);
    run_pass(layer, side, call.out);
}

void run(const Call& call, Scratch& scratch) {
    call.gru ? run_cell<GruCell>(call, scratch) : run_cell<LstmCell<false>>(call, scratch);
}

}  // namespace

EXPORT(attention_decoder, run)
