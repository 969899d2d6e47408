// Defines the form of `LSTM` and `GRU` that starts from a given state and returns its final one,
// for `layer_with_state`. A layer with kernels has only one output, so each sample's final state
// follows its last time step there, as further rows.
#pragma once

#include <array>
#include <cstddef>

#include "lamina/backend/rowwise_kernels.hpp"
#include "lamina/layers/recurrent.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Copies rows between two arrays. A row has four coordinates, of which the last changes fastest.
template <concepts::Scalar T>
struct CopyStridedRows {
  using Numbers = std::array<Index, 4>;
  using Extents = std::array<Divisor<dynamic>, 4>;

  static Extents extents_of(Index a, Index b, Index c, Index d) {
    // An extent is 0 only if there are no rows to divide.
    const auto divisor = [](Index extent) { return Divisor<dynamic>{extent > 0 ? extent : 1}; };
    return Extents{divisor(a), divisor(b), divisor(c), divisor(d)};
  }

  Extents extents;
  T* to;
  Numbers to_strides;
  const T* from;
  Numbers from_strides;

  template <class Columns>
  LAMINA_INLINE LAMINA_HOST_DEVICE void operator()(Index row, Columns columns) const {
    T* target = to;
    const T* source = from;
    for (std::size_t axis = 4; axis-- > 0; row = extents[axis].quotient(row)) {
      target += extents[axis].remainder(row) * to_strides[axis];
      source += extents[axis].remainder(row) * from_strides[axis];
    }
    columns.store(target, columns.load(source));
  }
};

// `Plain` is the BoundRecurrent that starts from zeros. One sample's state is
// [state][layer][direction][hidden], both in the second input and at the end of the output.
template <class Plain>
struct BoundRecurrentWithState : Plain {
  static constexpr Index hidden = Plain::shape.hidden;
  static constexpr Index state_rows = Plain::Cell::states * Plain::layers;
  static constexpr Index state_size = state_rows * Plain::width;
  using Output = Shape<Plain::steps == dynamic ? dynamic : Plain::steps + state_rows, Plain::width>;
  static constexpr bool streams = false;

  static constexpr Traits make_traits() {
    Traits own = Plain::traits;
    own.carried_scalars = 0;
    return own;
  }
  static constexpr Traits traits = make_traits();

  static void sizes(LayerSizes& layer) {
    Plain::sizes(layer);
    layer.output[0] = layer.input(0, 0) + state_rows;
  }

  template <class Context>
  static void forward(const Context& context) {
    Plain::with_operands(context, [&](auto queue, auto operands) {
      auto* const output = operands.y;
      operands.y = take_arrays(queue, operands);
      const Index sequence = operands.shape.sequence();
      load_state(queue, operands, context.template input<1>().data(), state_size);
      Plain::template Stack<Context>::forward(queue, operands);
      copy_samples(queue, operands, output, sequence + state_size, operands.y, sequence);
      store_state(queue, operands, output + sequence, sequence + state_size);
    });
  }

  template <class Context>
  static void backward(const Context& context) {
    Plain::with_operands(context, [&](auto queue, auto operands) {
      auto* const dy = take_arrays(queue, operands);
      const Index sequence = operands.shape.sequence();
      copy_samples(queue, operands, dy, sequence, operands.dy, sequence + state_size);
      load_state(queue, operands, operands.dy + sequence, sequence + state_size);
      operands.dy = dy;
      Plain::template Stack<Context>::backward(queue, operands);
      if (auto* dstate = context.template input_gradient<1>().data()) {
        store_state(queue, operands, dstate, state_size);
      }
    });
  }

  template <class Context>
  static std::size_t workspace(const Context& context) {
    auto queue = context.queue();
    StackOperands<typename Context::Scalar> operands{.shape = Plain::shape_in(context),
                                                     .batch = context.batch_size()};
    take_arrays(queue, operands);
    return Plain::template Stack<Context>::workspace(queue, operands, context.training());
  }

 private:
  using Numbers = std::array<Index, 4>;

  // Takes scratch memory for the stack's state, and returns more for its output.
  template <concepts::Device D, concepts::Scalar T>
  static T* take_arrays(Queue<D>& queue, StackOperands<T>& op) {
    op.shape.resumed = true;
    op.carried = queue.workspace.template take<T>(op.batch * state_size);
    return queue.workspace.template take<T>(op.batch * op.shape.sequence());
  }

  template <concepts::Device D, concepts::Scalar T>
  static void copy_samples(Queue<D> queue, const StackOperands<T>& op, T* to, Index to_stride,
                           const T* from, Index from_stride) {
    for_each_cell<T>(queue, {op.batch, op.shape.sequence()},
                     CopyStridedRows<T>{CopyStridedRows<T>::extents_of(op.batch, 1, 1, 1),
                                        to,
                                        {to_stride},
                                        from,
                                        {from_stride}});
  }

  // These three describe the rows of a state by (layer, state, direction, sample).
  template <concepts::Scalar T>
  static auto state_extents(Index batch) {
    return CopyStridedRows<T>::extents_of(Plain::layers, Plain::Cell::states, Plain::directions,
                                          batch);
  }
  static Numbers strides_in_stack(Index batch) {
    const Index one = batch * Plain::width;
    return Numbers{Plain::Cell::states * one, one, batch * hidden, hidden};
  }
  static Numbers strides_in_samples(Index stride) {
    return Numbers{Plain::width, Plain::layers * Plain::width, hidden, stride};
  }

  template <concepts::Device D, concepts::Scalar T>
  static void load_state(Queue<D> queue, const StackOperands<T>& op, const T* from, Index stride) {
    for_each_cell<T>(
        queue, {op.batch * state_size / hidden, hidden},
        CopyStridedRows<T>{state_extents<T>(op.batch), op.carried, strides_in_stack(op.batch), from,
                           strides_in_samples(stride)});
  }

  template <concepts::Device D, concepts::Scalar T>
  static void store_state(Queue<D> queue, const StackOperands<T>& op, T* to, Index stride) {
    for_each_cell<T>(queue, {op.batch * state_size / hidden, hidden},
                     CopyStridedRows<T>{state_extents<T>(op.batch), to, strides_in_samples(stride),
                                        op.carried, strides_in_stack(op.batch)});
  }
};

template <RecurrentCell Cell, Index Hidden, class... Options>
void as_recurrent(const Recurrent<Cell, Hidden, Options...>&);

template <class L>
concept RecurrentLayer = requires(const L& layer) { as_recurrent(layer); };

// This is the LSTM or GRU `L`, with a second input in which `Count` states have been joined.
template <RecurrentLayer L, Index Count>
struct WithState : L {
 private:
  friend PartAccess;

  template <concepts::Shape In, Field State>
  static constexpr auto requirements() {
    if constexpr (is_unmet<decltype(PartAccess::requirements<L, In>())>) {
      return PartAccess::requirements<L, In>();
    } else {
      using Plain = BoundLayer<L, In>;
      using Wanted = Shape<Count * Plain::layers * Plain::directions, Plain::shape.hidden>;
      constexpr bool fits = std::same_as<State, Wanted>;
      return LAMINA_NEEDS(!Plain::shape.last_only, "layer_with_state does not take LastStep") &&
             LAMINA_NEEDS(Count == Plain::Cell::states,
                          "layer_with_state needs h and c for an LSTM, and h for a GRU") &&
             LAMINA_NEEDS(fits,
                          "layer_with_state needs real states of (batch, layers * directions, "
                          "hidden)");
    }
  }

  template <concepts::Shape In, Field State>
  using Bound = BoundRecurrentWithState<BoundLayer<L, In>>;
};

}  // namespace lamina::inline LAMINA_ISA::detail
