// One forward step of a compiled graph, for the hypotheses of a search (search.cpp).
//
// The step alternates between generated stages, which see one row, and products, which take all of a thread's
// rows at once. An input's hypotheses share its context, which is never copied.
#pragma once

#include "stages.h"
#include "weight.h"

struct Hypothesis {
    int64_t input, token;  // the token is the latest, which the next step reads
    float* row;            // all that it carries from step to step
    double score;
    int64_t place;  // its rank among the picks of the step that made it
};

struct StepProduct {
    int64_t N, K;
    const float* weight;
    Format format;
    int64_t by_token;  // whether its operand depends on the token alone
    int64_t operand;   // a column of KEPT
    stages::Place result;
};

// The slots are the areas, the resets, the state, the outputs and the inputs. The state opens with the token, and
// ends with a fault's code if there can be one. A state's slot holds the first state of each input.
struct StepTables {
    int64_t S0, S1, states, outputs, can_fault;
    stages::List<stages::Slot> slots;
    stages::List<StepProduct> products;
    stages::List<stages::Stage> stages;
};

// What all threads share. Its state lies in a hypothesis's row, from `start` to `end`.
class Step {
  public:
    static constexpr int64_t FIRST_STATE = stages::AREAS + 1;

    Step(const StepTables& tables, int64_t start, Scratch& scratch, Usage usage) : tables(tables), end(start) {
        for (int64_t i = 0; i < tables.states; ++i) offsets.push_back(end), end += padded(state(i).width);
        for (int64_t i = 0; i < tables.outputs; ++i) offsets.push_back(width), width += state(tables.states + i).width;
        for (const StepProduct& p : tables.products) {
            usage.format = p.format;
            weights.emplace_back(scratch, p.weight, WeightShape{1, p.N, p.K}, usage);
        }
    }

    void pack() const {
        for (const Weight& weight : weights) weight.pack();
    }

    void begin(int64_t input, float* row) const {
        for (int64_t i = 1; i < tables.states; ++i) copy_padded(row + offsets[i], given(i, input), state(i).width);
    }

    // Puts a row's state in place of its input's first.
    void hand_back(int64_t input, const float* row) const {
        for (int64_t i = 1; i < tables.states - tables.can_fault; ++i) copy(given(i, input), row + offsets[i], state(i).width);
    }

    bool has_fault(const float* row) const { return tables.can_fault && row[offsets[tables.states - 1]] != 0; }

    const StepTables tables;
    int64_t end, width = 0;        // the latter of the outputs, side by side
    std::vector<int64_t> offsets;  // of each state, and then of each output
    std::vector<Weight> weights;

  private:
    const stages::Slot& state(int64_t i) const { return tables.slots[FIRST_STATE + i]; }
    float* given(int64_t i, int64_t input) const { return row_of(state(i).data, input, state(i).width); }
};

// A product that depends on the token alone is a table. A token's entry is computed at its first use.
class TokenTable {
  public:
    TokenTable() = default;
    TokenTable(Scratch& scratch, const StepProduct& p, int64_t V, int64_t most_rows)
        : V(V), N(padded(p.N)), K(p.K), capacity(std::min(V, MOST_FLOATS / N) + most_rows),
          entries(take_rows(scratch, capacity, N)), unseen(take_rows(scratch, most_rows, K)),
          known(scratch.zeros<float*>(V)), found(scratch.take<float*>(most_rows)) {}

    void multiply(const Weight& weight, int64_t count, const Hypothesis* hypotheses, Rows a, Rows out) {
        if (used + count > capacity) std::fill_n(known, V, nullptr), used = 0;
        int64_t fresh = 0;
        for (int64_t r = 0; r < count; ++r) {
            const int64_t token = hypotheses[r].token;
            const bool has_entry = 0 <= token && token < V;  // the start token need not be one that is generated
            found[r] = has_entry ? known[token] : nullptr;
            if (found[r]) continue;
            found[r] = entries[used + fresh];
            copy_padded(unseen[fresh++], a[r], K);
            if (has_entry) known[token] = found[r];
        }
        if (fresh) weight.multiply(fresh, unseen, entries.from(used));
        used += fresh;
        for (int64_t r = 0; r < count; ++r) copy(out[r], found[r], N);
    }

  private:
    static constexpr int64_t MOST_FLOATS = 1 << 21;
    int64_t V, N, K, capacity, used = 0;
    Rows entries, unseen;
    float **known, **found;
};

// One thread's memory for a step.
class Stepper {
  public:
    Stepper(const Step& step, Scratch& scratch, int64_t V, int64_t most_rows)
        : step(step), tables(step.tables), outputs(take_rows(scratch, most_rows, step.width)),
          pointers(scratch.take<float*>(most_rows * tables.slots.size)), no_reset(scratch.zeros(LINE)) {
        for (int area = 0; area < stages::AREAS && tables.slots.size; ++area)
            areas[area] = take_rows(scratch, most_rows, tables.slots[area].width);
        for (const StepProduct& p : tables.products) by_token.push_back(p.by_token ? TokenTable(scratch, p, V, most_rows) : TokenTable());
    }

    // Moves each hypothesis's state on by its token, and returns the outputs.
    Rows advance(int64_t count, const Hypothesis* hypotheses) {
        if (!tables.slots.size) return {};
        for (int64_t r = 0; r < count; ++r) point(r, hypotheses[r]);
        for (const stages::Stage& stage : tables.stages) {
            if (stage.run) {
                const Flushing exact(false);  // a step may take the logarithm of a tiny number
                for (int64_t r = 0; r < count; ++r) stage.run(pointers + r * tables.slots.size, tables.S0, tables.S1, nullptr);
                continue;
            }
            const StepProduct& p = tables.products[stage.product];
            const Weight& weight = step.weights[stage.product];
            const Rows a = areas[stages::KEPT].from(0, p.operand), out = areas[p.result.area].from(0, p.result.column);
            if (p.by_token) by_token[stage.product].multiply(weight, count, hypotheses, a, out);
            else weight.multiply(count, a, out, {}, taken);
        }
        ++taken;
        return outputs;
    }

  private:
    void point(int64_t r, const Hypothesis& hypothesis) const {
        float** at = pointers + r * tables.slots.size;
        for (const Rows& area : areas) *at++ = area[r];
        *at++ = no_reset;
        std::memcpy(hypothesis.row + step.offsets[0], &hypothesis.token, sizeof(int64_t));
        for (int64_t i = 0; i < tables.states; ++i) *at++ = hypothesis.row + step.offsets[i];
        for (int64_t i = 0; i < tables.outputs; ++i) *at++ = outputs[r] + step.offsets[tables.states + i];
        for (int64_t i = Step::FIRST_STATE + tables.states + tables.outputs; i < tables.slots.size; ++i) {
            const stages::Slot& slot = tables.slots[i];
            *at++ = slot.kind == stages::ROW ? slot.data + hypothesis.input * slot.width : slot.data;
        }
    }

    const Step& step;
    const StepTables& tables;
    Rows areas[stages::AREAS];
    const Rows outputs;
    float** const pointers;
    float* const no_reset;
    std::vector<TokenTable> by_token;
    int64_t taken = 0;
};
