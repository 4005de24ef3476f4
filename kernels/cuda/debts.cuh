// The constraints `SlotComplete` and `FactComplete` (rnnlg_cuda/decoding), for one hypothesis. Needs scan.cuh.

// There are no facts without `pays`, and no constraint at all without `table`.
struct Constrained : Frame {
  i64 V;
  i64 debts_end;
  i64 reading_count;
  i64 column_count;
  const int* table;   // (B,V), and
  const i64* ledger;  // (B,3): each input's first state
  const i64* pays;
  const int* columns;
  const int* moves;
  const int* readings;
  int* tables;   // (jobs,2,K,V), and
  i64* ledgers;  // (jobs,2,K,3): the hypotheses' states, at even and at odd steps
};

// Every thread holds the three numbers, and thread v % THREADS writes the table's entry v.
struct Debts {
  static constexpr int BANNED = 0, FREE = 1, OWED = 2;  // as in decoding/constraints.py
  static constexpr i64 FORBIDDEN = -1;                  // and in decoding/facts.py

  const int* table;
  i64 debt, facts, place;  // the tokens and the facts that are still owed, and the automaton's state

  DEVICE void begin(const Constrained& a, i64 input, i64 row) {
    if (!a.table) return;
    load(a.ledger + 3 * input);
    int* const own = a.tables + row * a.V;
    for (int v = threadIdx.x; v < a.V; v += THREADS) own[v] = a.table[input * a.V + v];
    store(a, row);
  }

  // Makes `row` the state that follows `parent` and the token. A barrier must have followed the parent's making.
  DEVICE void inherit(const Constrained& a, i64 input, i64 parent, int token, i64 row) {
    if (!a.table) return;
    load(a.ledgers + 3 * parent);
    const int* const old = a.tables + parent * a.V;
    const int entry = old[token], paid = entry >= OWED;
    debt -= paid;
    int* const own = a.tables + row * a.V;
    for (int v = threadIdx.x; v < a.V; v += THREADS)
      own[v] = v == a.debts_end ? (debt ? BANNED : OWED) : v != token ? old[v] : entry == OWED ? BANNED : entry - paid;
    if (a.pays) {
      place = moved(a, token);
      const i64 payable = pays(a, input, place) & facts;
      facts -= payable & -payable;
    }
    store(a, row);
  }

  // `room` is how many more tokens fit before the end.
  DEVICE bool allows(const Constrained& a, i64 input, i64 room, int token) const {
    if (!a.table) return true;
    if (table[token] <= (debt >= room ? FREE : BANNED)) return false;
    if (!a.pays) return true;
    return !(token == a.debts_end && facts && room > 0) && pays(a, input, moved(a, token)) != FORBIDDEN;
  }

  DEVICE void load(const i64* ledger) { debt = ledger[0], facts = ledger[1], place = ledger[2]; }

  DEVICE void store(const Constrained& a, i64 row) {
    table = a.tables + row * a.V;
    if (threadIdx.x == 0) a.ledgers[3 * row] = debt, a.ledgers[3 * row + 1] = facts, a.ledgers[3 * row + 2] = place;
  }

  DEVICE i64 moved(const Constrained& a, int token) const { return a.moves[place * a.column_count + a.columns[token]]; }

  static DEVICE i64 pays(const Constrained& a, i64 input, i64 place) {
    return a.pays[input * a.reading_count + a.readings[place]];
  }
};
