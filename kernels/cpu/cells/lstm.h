// The LSTM cell. With ACT it is the SC-LSTM's, which also adds tanh(slot 4) to the cell state.
#pragma once

#include "slots.h"

template <bool ACT>
struct LstmCell {
    static constexpr int GATES = 4, SUMS = 4, ROTATION = 0, GRADS = 4 + ACT, KEPT = 6 + ACT;
    static constexpr int ACT_SLOT = 4, OLD_C = 4 + ACT, TANH_C = 5 + ACT;

    static INLINE void forward(Slots kept, vec& h, vec& c) {
        const vec i = sigmoid(kept[0]), f = sigmoid(kept[1]), g = tanh(kept[2]), o = sigmoid(kept[3]);
        const vec act = ACT ? tanh(kept[ACT_SLOT]) : vec{};
        kept[0] = i, kept[1] = f, kept[2] = g, kept[3] = o, kept[OLD_C] = c;
        if (ACT) kept[ACT_SLOT] = act;
        c = f * c + (i * g + act);
        const vec tanh_c = kept[TANH_C] = tanh(c);
        h = o * tanh_c;
    }

    static INLINE void backward(Slots kept, Slots grads, vec& dh, vec& dc) {
        const vec i = kept[0], f = kept[1], g = kept[2], o = kept[3], tanh_c = kept[TANH_C];
        dc += dh * o * (1.f - tanh_c * tanh_c);
        grads[0] = dc * g * i * (1.f - i);
        grads[1] = dc * kept[OLD_C] * f * (1.f - f);
        grads[2] = dc * i * (1.f - g * g);
        grads[3] = dh * tanh_c * o * (1.f - o);
        if (ACT) grads[ACT_SLOT] = dc * (1.f - kept[ACT_SLOT] * kept[ACT_SLOT]);
        dc *= f;
        dh = vec{};
    }
};
