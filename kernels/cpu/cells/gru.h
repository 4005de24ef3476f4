// The GRU cell. The candidate needs its two products apart, so the sums are [W_in x | r | z | W_hn h]:
// the input's product fills the first three, and the state's the last three.
#pragma once

#include "slots.h"

struct GruCell {
    static constexpr int GATES = 3, SUMS = 4, ROTATION = 1, GRADS = 4, KEPT = 5;

    static INLINE void forward(Slots kept, vec& h, vec&) {
        const vec r = sigmoid(kept[1]), z = sigmoid(kept[2]), n = tanh(kept[0] + r * kept[3]);
        kept[0] = n, kept[1] = r, kept[2] = z, kept[4] = h;
        h = n + z * (h - n);
    }

    static INLINE void backward(Slots kept, Slots grads, vec& dh, vec&) {
        const vec n = kept[0], r = kept[1], z = kept[2];
        const vec dn = dh * (1.f - z) * (1.f - n * n);
        grads[0] = dn;
        grads[1] = dn * kept[3] * r * (1.f - r);
        grads[2] = dh * (kept[4] - n) * z * (1.f - z);
        grads[3] = dn * r;
        dh *= z;
    }
};
