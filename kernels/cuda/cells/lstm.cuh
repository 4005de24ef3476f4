// One unit of an LSTM, after its matrix products. `added` goes straight into the cell state.

struct Cell {
  static constexpr int GATES = 4, KEPT = 6;
  static constexpr bool SPLIT = false;  // from_x and from_h matter only through their sum

  static DEVICE void forward(const float* from_x, const float* from_h, float added, float& h, float& c,
                             float* kept) {
    const float i = sigmoid(from_x[0] + from_h[0]), f = sigmoid(from_x[1] + from_h[1]);
    const float g = fine_tanh(from_x[2] + from_h[2]), o = sigmoid(from_x[3] + from_h[3]);
    kept[0] = i, kept[1] = f, kept[2] = g, kept[3] = o, kept[4] = c;
    c = f * c + i * g + added;
    kept[5] = fine_tanh(c);
    h = o * kept[5];
  }

  // Leaves in dh and dc what reaches the old state directly, and returns the gradient of `added`.
  static DEVICE float backward(const float* kept, float& dh, float& dc, float* dfrom_x, float* dfrom_h) {
    const float i = kept[0], f = kept[1], g = kept[2], o = kept[3], c_old = kept[4], tanh_c = kept[5];
    const float whole = dc + dh * o * (1.f - tanh_c * tanh_c);
    dfrom_h[0] = dfrom_x[0] = whole * g * i * (1.f - i);
    dfrom_h[1] = dfrom_x[1] = whole * c_old * f * (1.f - f);
    dfrom_h[2] = dfrom_x[2] = whole * i * (1.f - g * g);
    dfrom_h[3] = dfrom_x[3] = dh * tanh_c * o * (1.f - o);
    dh = 0.f, dc = whole * f;
    return whole;
  }
};
