#include "weight.h"

#include <tuple>

#include "in_place.h"
#include "narrow.h"
#include "team.h"

namespace {

// A frozen weight has panels of one line, so that a tile reads several streams, which the processor fetches
// side by side. int8 follows them with each column's scale and total.
Right frozen_matrix(const float* memory, WeightShape shape, Format format) {
    const int64_t K = shape.columns, depth = format == INT8 ? int8_words(K) : format == BFLOAT16 ? bfloat16_words(K) : K;
    Right right(memory, LINE, depth, shape.padded_rows());
    right.width = LINE / LANES, right.panel = depth * LINE;
    return right;
}

constexpr int64_t BLOCK_ROWS = 132;  // which stay in the cache while a frozen weight passes

// A weight that meets all its rows in one product is packed a strip at a time, which stays in the cache.
constexpr int64_t STRIP = 128;
bool goes_by_strips(Usage usage) { return usage.use == PackedWeight::FORWARD && usage.products == 1 && usage.rows > 8; }

// Packing costs about as much as multiplying a dozen rows. In place, the forward product adds up a vector for
// each output, which matters less the longer the rows are; and a product of few rows waits for memory either way.
bool repays_packing(WeightShape shape, Usage usage) {
    const int64_t K = shape.columns;
    if (K >= 256 && usage.rows <= 3 * usage.products) return false;
    return usage.rows > (usage.use == PackedWeight::FORWARD ? std::max<int64_t>(8, K / 8) : 12);
}

int64_t strip_size(WeightShape shape) { return Right::packed_at(nullptr, shape.columns, STRIP).size(); }

// Handing a thread its part takes about a microsecond. A product of fewer rows takes as long as one of three.
int64_t threads_repaid(int64_t rows, WeightShape shape, Usage usage) {
    const int64_t work = std::max<int64_t>(rows, 3) * shape.padded_rows() * shape.columns;
    return usage.by_units ? std::min<int64_t>(usage.threads, work / (usage.format == INT8 ? 350'000 : 150'000)) : 1;
}

struct FreezeCall {
    int64_t threads;
    int64_t gates, rows, columns, rotation;
    Format format;
    const float* weight;
    float* frozen;
    int64_t* size;  // if given, it gets the floats that `frozen` needs, and nothing else is done
};

void freeze(const FreezeCall& call, Scratch& scratch) {
    const WeightShape shape{call.gates, call.rows, call.columns, call.rotation};
    const int64_t H = shape.rows, K = shape.columns, N = shape.padded_rows();
    const Right right = frozen_matrix(call.frozen, shape, call.format);
    if (call.size) return void(*call.size = right.size() + (call.format == INT8 ? 2 * N : 0));
    prefer_huge_pages(call.frozen, right.size() * sizeof(float));
    const int threads = threads_for(call.threads, double(N) * K);
    const Rows words{scratch.take(threads * LANES * narrowed_width(K)), LANES * narrowed_width(K)};
    in_parallel(threads, [&] {
        float* const own = words[thread_index()];
        const Range mine = share(N, LINE);
        for (int64_t n = mine.begin; n < mine.end; n += LANES) {
            const int64_t gate = n / padded(H), first = n % padded(H), column = shape.offset(gate) + first;
            const float* const rows = call.weight + (gate * H + std::min(first, H)) * K;
            float* const scales = call.frozen + right.size() + column;
            if (call.format == INT8) at(scales) = at(scales + N) = vec{};
            for (int64_t i = 0; i < std::min<int64_t>(LANES, H - first); ++i) {
                if (call.format == BFLOAT16) to_bfloat16(own + i * right.depth, rows + i * K, K);
                if (call.format == INT8) std::tie(scales[i], scales[N + i]) = to_int8(own + i * right.depth, rows + i * K, K);
            }
            right.pack_vector(column, call.format == FLOAT32 ? rows : own, right.depth, H - first);
        }
    });
}

}  // namespace

Weight::Weight(Scratch& scratch, const float* weight, WeightShape shape, Usage usage)
    : columns(usage.use == PackedWeight::FORWARD ? shape.padded_rows() : padded(shape.columns)), weight(weight), shape(shape), usage(usage) {
    if (!weight) return;
    if (usage.format != AS_IN_TORCH) right = frozen_matrix(weight, shape, usage.format);
    else if (goes_by_strips(usage)) strips = {scratch.take(usage.threads * strip_size(shape)), strip_size(shape)};
    else if (repays_packing(shape, usage)) right = packed = PackedWeight(scratch, weight, shape, usage.use);
    const int64_t width = narrowed_width(shape.columns);
    if (usage.format == BFLOAT16 || usage.format == INT8) spare = {scratch.take(usage.threads * NARROWED_ROWS * width), width};
}

bool Weight::repays_a_team() const {
    return weight && usage.products > 0 && threads_repaid(usage.rows / usage.products, shape, usage) > 1;
}

void Weight::multiply(int64_t rows, Rows a, Rows out, Start start, int64_t step) const {
    in_parts(threads_repaid(rows, shape, usage), [=](Part part) {
        const Range mine = part.of(columns, packed ? right.width * LANES : right.data || strips.data ? 4 * LINE : LINE);
        if (mine.size()) multiply(rows, a, out, start, mine, step % 2);
    });
}

void Weight::multiply(int64_t rows, Rows a, Rows out, Start start, Range columns, bool backwards) const {
    if (strips.data) {
        const int64_t H = shape.rows, Hp = padded(H), K = shape.columns;
        Right strip = Right::packed_at(strips[thread_index()], K, STRIP);
        for (int64_t first = columns.begin; first < columns.end; first += STRIP) {
            strip.columns = std::min(STRIP, columns.end - first);
            for (int64_t n = 0; n < strip.columns; n += LANES) {
                const int64_t unit = (first + n) % Hp;
                strip.pack_vector(n, weight + (shape.gate_at(first + n) * H + std::min(unit, H)) * shape.stride, shape.stride, H - unit);
            }
            matmul(rows, a, strip, out.data + first, out.stride, start.from(first));
        }
    } else if (!right.data) {
        for (int64_t r = 0; !start.accumulate && r < rows; ++r)
            start.bias ? copy(out[r] + columns.begin, start.bias + columns.begin, columns.size()) : clear(out[r] + columns.begin, columns.size());
        if (usage.use == PackedWeight::FORWARD) add_forward_in_place(rows, a, weight, shape, columns, out, backwards);
        else add_backward_in_place(rows, a, weight, shape, columns, out);
    } else if (usage.format == INT8) {
        const float* const scales = weight + right.size();
        const Product product{a, right, out, start, nullptr, scales, scales + right.columns};
        multiply_int8(product, rows, shape.columns, columns, backwards, spare.from(thread_index() * NARROWED_ROWS));
    } else if (usage.format == BFLOAT16) {
        multiply_bfloat16({a, right, out, start}, rows, shape.columns, columns, backwards, spare.from(thread_index() * NARROWED_ROWS));
    } else if (usage.format == FLOAT32 || rows <= Float32::TALLEST) {
        const int64_t block = parts(rows, parts(std::max<int64_t>(rows, 1), BLOCK_ROWS));
        for (int64_t r = 0; r < rows; r += block)
            multiply_in_tiles<Float32>({a.from(r), right, out.from(r), start}, std::min(block, rows - r), columns, backwards);
    } else {
        Right part = right;
        part.data = right.address(0, columns.begin), part.columns = columns.size();
        matmul(rows, a, part, out.data + columns.begin, out.stride, start.from(columns.begin));
    }
}

EXPORT(freeze, freeze)
