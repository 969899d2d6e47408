// The part of the device seam for recurrent layers: the work that has to go step by step.
#pragma once

#include <array>
#include <cstdint>

#include "lamina/backend/operations.hpp"
#include "lamina/backend/recurrent_cells.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A padded batch of sequences.
struct Sequences {
  Index batch = 0;
  Index steps = 0;
  const std::int64_t* lengths = nullptr;  // null if none is padded

  // A GPU reports a bad length only later, so until then it stands for the nearest good one.
  LAMINA_HOST_DEVICE Index length(Index sample) const {
    if (lengths == nullptr || lengths[sample] > steps) return steps;
    return lengths[sample] < 1 ? 1 : static_cast<Index>(lengths[sample]);
  }
};

// One layer's passage over a batch, in one or both directions.
//
// A track is one sample in one direction, numbered direction * batch + sample. At each turn every
// track takes a step, the second direction's from the end. A track idles in its sample's padding.
template <RecurrentCell Cell, concepts::Scalar T>
struct RecurrentOperands {
  static constexpr auto gate_count = to_size(Cell::gates);

  Sequences sequences{};
  Index hidden = 0;
  Index directions = 1;
  bool last_only = false;  // whether y has only each track's final h, and so no axis of steps
  bool resumed = false;    // whether the state may start as something other than zeros

  std::array<const T*, 2> weight{};    // by direction: [hidden][gate][hidden]
  std::array<const T*, 2> prepared{};  // what prepare_factor made of each weight, if anything
  std::array<const T*, 2> bias{};
  T* y = nullptr;  // [sample][step][direction][hidden]
  const T* dy = nullptr;

  // [track][step][gate][hidden]. Forward finds the input's sums in `gates`. If there is a
  // `previous`, it replaces them with the records' gates.
  T* gates = nullptr;
  // [track][step][hidden]
  T* previous = nullptr;
  T* memo = nullptr;
  // By side, the input's first: the gradients of the sums, laid out as `gates`, and their totals
  // over each track's steps, which start as zeros.
  std::array<T*, 2> dsums{};
  std::array<T*, 2> totals{};

  // [track][hidden]: the state, or in backward its gradient, which starts as zeros.
  T* h = nullptr;
  T* c = nullptr;
  // [track][product_stride], which starts as zeros: the latest product with the weight.
  T* product = nullptr;

  // Where a track is at one turn.
  struct Moment {
    Index track;
    Index row;     // of the arrays by track and step
    Index output;  // in y, or -1 if the step has no place there
    const T* bias;
    bool idle;
  };

  LAMINA_HOST_DEVICE Index tracks() const { return directions * sequences.batch; }
  LAMINA_HOST_DEVICE Index gate_width() const { return Cell::gates * hidden; }
  // Whole packets, on any instruction set.
  LAMINA_HOST_DEVICE Index product_stride() const {
    return round_up(gate_width(), alignment / sizeof(T));
  }
  LAMINA_HOST_DEVICE Index step_at(Index direction, Index turn) const {
    return direction == 0 ? turn : sequences.steps - 1 - turn;
  }

  LAMINA_HOST_DEVICE Moment moment(Index track, Index turn) const {
    const Index direction = track < sequences.batch ? 0 : 1;
    const Index sample = track - direction * sequences.batch;
    const Index step = step_at(direction, turn);
    const Index length = sequences.length(sample);
    const Index place = last_only ? sample : sample * sequences.steps + step;
    const bool shown = !last_only || step == (direction == 0 ? length - 1 : 0);
    return {track, track * sequences.steps + step,
            shown ? (place * directions + direction) * hidden : -1,
            direction == 0 ? bias[0] : bias[1], step >= length};
  }

  // The factors of a turn's product, for some tracks of one direction, and its result.
  Matrix<const T> weight_of(Index direction) const {
    return {weight[to_size(direction)], hidden, gate_width()};
  }
  Matrix<const T> states_of(Range some) const {
    return {h + some.begin * hidden, some.size(), hidden};
  }
  Matrix<const T> dsums_of(Range some, Index turn) const {
    const Index step = step_at(some.begin / sequences.batch, turn);
    return {dsums[Cell::sides - 1] + (some.begin * sequences.steps + step) * gate_width(),
            some.size(), gate_width(), sequences.steps * gate_width()};
  }
  Matrix<T> product_of(Range some, Index columns) const {
    return {product + some.begin * product_stride(), some.size(), columns, product_stride()};
  }

  // One step, given the product of h and the weight. `units` loads and stores some of a row's
  // hidden units as OneColumn does: a packet of them, or the one that a GPU's thread has.
  template <class Units>
  LAMINA_INLINE LAMINA_HOST_DEVICE void advance(const Moment& at, const Units& units) const {
    using V = typename Units::Value;
    if (at.idle) {
      if (at.output >= 0) units.store(y + at.output, V(0));
      if (previous != nullptr) units.store(previous + at.row * hidden, V(0));
      return;
    }
    GateSums<V, gate_count> sums;
    LAMINA_UNROLL
    for (Index gate = 0; gate < Cell::gates; ++gate) {
      const V offset = at.bias != nullptr ? units.load(at.bias + gate * hidden) : V(0);
      sums.input[to_size(gate)] = units.load(gates + at.row * gate_width() + gate * hidden);
      sums.hidden[to_size(gate)] =
          units.load(product + at.track * product_stride() + gate * hidden) + offset;
    }
    CellState<V> state = load_state(at, units);
    const CellRecord<V, gate_count> record = Cell::forward(sums, state);
    store_state(state, at, units);
    if (at.output >= 0) units.store(y + at.output, state.h);
    if (previous == nullptr) return;
    LAMINA_UNROLL
    for (Index gate = 0; gate < Cell::gates; ++gate) {
      units.store(gates + at.row * gate_width() + gate * hidden, record.gates[to_size(gate)]);
    }
    units.store(previous + at.row * hidden, record.previous);
    units.store(memo + at.row * hidden, record.memo);
  }

  // One step back, given the product of the next turn's `dsums` and the weight's transpose.
  template <class Units>
  LAMINA_INLINE LAMINA_HOST_DEVICE void retreat(const Moment& at, const Units& units) const {
    using V = typename Units::Value;
    GateSums<V, gate_count> sums;
    if (at.idle) {
      LAMINA_UNROLL
      for (V& sum : sums.input) sum = V(0);
      sums.hidden = sums.input;
    } else {
      CellRecord<V, gate_count> record;
      LAMINA_UNROLL
      for (Index gate = 0; gate < Cell::gates; ++gate) {
        record.gates[to_size(gate)] = units.load(gates + at.row * gate_width() + gate * hidden);
      }
      record.previous = units.load(previous + at.row * hidden);
      record.memo = units.load(memo + at.row * hidden);
      CellState<V> gradient = load_state(at, units);
      gradient.h += units.load(product + at.track * product_stride());
      if (at.output >= 0) gradient.h += units.load(dy + at.output);
      sums = Cell::backward(record, gradient);
      store_state(gradient, at, units);
    }
    LAMINA_UNROLL
    for (std::size_t side = 0; side < Cell::sides; ++side) {
      LAMINA_UNROLL
      for (Index gate = 0; gate < Cell::gates; ++gate) {
        const V sum = (side == 0 ? sums.input : sums.hidden)[to_size(gate)];
        T* total = totals[side] + at.track * gate_width() + gate * hidden;
        units.store(dsums[side] + at.row * gate_width() + gate * hidden, sum);
        units.store(total, units.load(total) + sum);
      }
    }
  }

 private:
  template <class Units, Lanes V = typename Units::Value>
  LAMINA_INLINE LAMINA_HOST_DEVICE CellState<V> load_state(const Moment& at,
                                                           const Units& units) const {
    return {units.load(h + at.track * hidden),
            Cell::states > 1 ? units.load(c + at.track * hidden) : V(0)};
  }

  template <Lanes V, class Units>
  LAMINA_INLINE LAMINA_HOST_DEVICE void store_state(const CellState<V>& state, const Moment& at,
                                                    const Units& units) const {
    units.store(h + at.track * hidden, state.h);
    if constexpr (Cell::states > 1) units.store(c + at.track * hidden, state.c);
  }
};

// forward(queue, sweep) and backward(queue, sweep) take every turn, with workspace(queue, sweep).
// blank_padding(queue, sequences, width, x, y) copies [sample][step][width], with zeros as padding.
template <concepts::Device D, RecurrentCell Cell, concepts::Scalar T>
struct Recurrence;

}  // namespace lamina::inline LAMINA_ISA::detail
