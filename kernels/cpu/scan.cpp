// The time loop of a compiled cell (kernels/signatures/scan.py has the tables, and rnnlg_cuda/scan the compiler).
//
// As in skeleton.h, each thread takes a group of rows through the whole sequence. A step alternates between
// generated stages, which see one row, and products, which take all of the group's live rows at once. Products
// with x, and the weights' gradients, take a chunk of steps at once. There is no limit on any size.
#include "schedule.h"
#include "stages.h"
#include "weight.h"
#include "weight_gradient.h"

namespace {

using namespace stages;

struct Call {
    int64_t threads, T, B, reverse, backward, S0, S1, inputs, poisoned;
    Format format;
    List<Slot> slots;  // the areas come first; the inputs and then their gradients come last
    List<Product> products;
    List<Stage> stages;
    const int64_t* lengths;
    float* workspace;
};

class Pass {
  public:
    Pass(const Call& call, Scratch& scratch)
        : call(call), scratch(scratch), workspace(call.workspace), threads(threads_for(call.threads, work())),
          schedule(scratch, call.T, call.B, call.lengths, call.reverse,
                   call.backward ? int64_t(workspace.note()) : std::min<int64_t>(threads, call.B)),
          groups(schedule.group_count), slots(call.slots.begin(), call.slots.end()),
          pointers(scratch.take<float*>(groups * padded(slots.size()))) {
        if (workspace && !call.backward) workspace.note() = groups;
        int64_t size = 0, widest = 0;
        for (const Product& p : call.products) size += p.N * p.K, widest = std::max(widest, p.K);
        copies = (groups - 1) * size <= schedule.tokens * slots[GRADS].width ? groups : 0;

        const int64_t chunks = groups * schedule.chunk_capacity;
        const int64_t counts[AREAS] = {workspace ? 0 : chunks, call.backward ? 0 : chunks, call.B,
                                       !call.backward ? 0 : copies ? chunks : schedule.tokens};
        for (int area = 0; area < AREAS; ++area) {
            Slot& slot = slots[area];
            slot.width = staggered(slot.width);
            slot.data = area == KEPT && workspace ? workspace.take(0) : scratch.take(counts[area] * slot.width);
        }
        for (Slot& slot : slots)
            if (slot.kind == SUMMED || (!slot.data && slot.kind != WEIGHT))
                slot = {scratch.zeros(groups * padded(slot.width)), SUMMED, padded(slot.width)};
        dsource = {scratch.take(call.backward ? chunks * staggered(widest) : 0), staggered(widest)};

        for (const Product& p : call.products) {
            const WeightShape shape{1, p.N, p.K};
            if (!call.backward) {
                const int64_t products = groups * (p.source < 0 ? call.T : parts(schedule.tokens, chunks));
                const Usage usage{call.format, PackedWeight::FORWARD, schedule.tokens, products, threads, false};
                weights.emplace_back(scratch, input(p.weight), shape, usage);
                continue;
            }
            const bool unused = p.grad < 0 || (p.source >= 0 && !gradient(p.source));
            packed.emplace_back(scratch, unused ? nullptr : input(p.weight), shape, PackedWeight::BACKWARD);
            packed.back().depth = p.N;  // a gradient's padding is never written
            dweights.emplace_back(scratch, gradient(p.weight), shape, copies);
        }
    }

    void run() {
        in_parallel(threads, [&] {
            for (const Weight& weight : weights) weight.pack();
            for (const PackedWeight& weight : packed) weight.pack();
            barrier();
            schedule.each_own_group([&](const Group& group) { call.backward ? retreat(group) : advance(group); });
            if (!call.backward) return;
            barrier();
            if (!copies) add_gradients(Span::EVERYONE, schedule.tokens, 0, 0);
            for (const WeightGradient& dweight : dweights) dweight.finish();
        });
        for (size_t i = 0; i < slots.size(); ++i) {
            const Slot& total = call.slots[i];
            if (total.kind != SUMMED || !total.data) continue;
            copy(total.data, slots[i].data, total.width);
            for (int64_t group = 1; group < groups; ++group) add_scaled(total.data, 1, rows(i)[group], total.width);
        }
    }

  private:
    double work() const {
        double each = 16 * (call.slots[KEPT].width + call.slots[LOCAL].width);
        for (const Product& p : call.products) each += p.N * p.K;
        return each * call.T * call.B;
    }

    float* input(int64_t i) const { return call.slots[call.slots.size - 2 * call.inputs + i].data; }
    float* gradient(int64_t i) const { return input(call.inputs + i); }
    Rows rows(int64_t slot) const { return {slots[slot].data, slots[slot].width}; }

    // `first` is the group's first row in each area.
    void step(const Group& group, int64_t s, const int64_t (&first)[AREAS]) const {
        float** const at = pointers + group.index * padded(slots.size());
        for (const Stage& stage : call.stages) {
            if (!stage.run) {
                const Product& p = call.products[stage.product];
                const Place from = call.backward ? Place{GRADS, p.grad} : Place{KEPT, p.operand};
                const Place to = call.backward ? p.back : p.result;
                const Rows a = rows(from.area).from(first[from.area], from.column), out = rows(to.area).from(first[to.area], to.column);
                if (call.backward) matmul(group.live(s), a, packed[stage.product], out.data, out.stride);
                else weights[stage.product].multiply(group.live(s), a, out, {}, s);
                continue;
            }
            const Flushing exact(false);  // a cell may take the logarithm of a tiny number
            for (int64_t r = 0; r < group.live(s); ++r) {
                const int64_t b = group.rows[r];
                const int64_t index[KINDS] = {first[KEPT] + r, first[AHEAD] + r, first[LOCAL] + r, first[GRADS] + r,
                                              0, 0, b, schedule.position(s, b), group.index};
                for (size_t i = 0; i < slots.size(); ++i) at[i] = slots[i].data + index[slots[i].kind] * slots[i].width;
                stage.run(at, call.S0, call.S1);
            }
        }
    }

    void advance(const Group& group) const {
        const int64_t own = group.index * schedule.chunk_capacity;
        for (Range chunk{0, 0}; chunk.end < group.steps;) {
            chunk = group.chunk_from(chunk.end);
            const int64_t start = group.token[chunk.begin], record = workspace ? start : own;
            for (int64_t i = 0, copied = -1; i < call.products.size; ++i) {
                const Product& p = call.products[i];
                if (p.source < 0) continue;
                const Rows x = rows(KEPT).from(record, p.operand);
                const Rows out = rows(p.result.area).from(p.result.area == KEPT ? record : own, p.result.column);
                if (std::exchange(copied, p.source) != p.source)
                    schedule.each_token(group, chunk, [&](int64_t token, int64_t position) {
                        copy_padded(x[token], input(p.source) + position * p.K, p.K);
                    });
                weights[i].multiply(group.token[chunk.end] - start, x, out);
            }
            for (int64_t s = chunk.begin; s < chunk.end; ++s) {
                const int64_t token = group.token[s] - start;
                step(group, s, {record + token, own + token, group.first_place, 0});
            }
        }
    }

    void retreat(const Group& group) const {
        const int64_t own = group.index * schedule.chunk_capacity;
        for (const WeightGradient& dweight : dweights) dweight.begin(group.index);
        for (Range chunk{group.steps, 0}; chunk.begin > 0;) {
            chunk = group.chunk_until(chunk.begin);
            const int64_t start = group.token[chunk.begin], count = group.token[chunk.end] - start;
            const int64_t grad = copies ? own : start;
            for (int64_t s = chunk.end - 1; s >= chunk.begin; --s)
                step(group, s, {group.token[s], 0, group.first_place, grad + group.token[s] - start});
            if (copies) add_gradients(group.index, count, start, grad);
            for (int64_t i = 0; i < call.products.size; ++i) {
                const Product& p = call.products[i];
                if (p.source < 0 || !packed[i]) continue;
                const Rows dx = dsource.from(own);
                matmul(count, rows(GRADS).from(grad, p.grad), packed[i], dx.data, dx.stride);
                schedule.each_token(group, chunk, [&](int64_t token, int64_t position) {
                    add_scaled(gradient(p.source) + position * p.K, 1, dx[token], p.K);
                });
            }
        }
    }

    void add_gradients(int64_t group, int64_t count, int64_t record, int64_t grad) const {
        const Span span{group, record, count, grad, {}, {}};
        for (int64_t i = 0; i < call.products.size; ++i)
            if (const Product& p = call.products[i]; p.grad >= 0)
                dweights[i].add(span, rows(GRADS).from(grad, p.grad), rows(KEPT).from(record, p.operand));
    }

    const Call& call;
    Scratch& scratch;
    Workspace workspace;
    const int threads;
    const Schedule schedule;
    const int64_t groups;
    std::vector<Slot> slots;
    float** const pointers;
    int64_t copies;  // of each weight's gradient (weight_gradient.h)
    Rows dsource;
    std::vector<Weight> weights;       // going forward
    std::vector<PackedWeight> packed;  // going back
    std::vector<WeightGradient> dweights;
};

void run(const Call& call, Scratch& scratch) {
    scratch.poisoned = call.poisoned;
    Pass(call, scratch).run();
}

}  // namespace

EXPORT(scan, run)
