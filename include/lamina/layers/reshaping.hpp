// Layers that compute nothing. The planner drops those that move nothing either, so they need no
// functions.
#pragma once

#include <array>
#include <cstddef>
#include <type_traits>
#include <utility>

#include "lamina/backend/rowwise_kernels.hpp"
#include "lamina/layers/layer.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <Field In>
struct BoundIdentity {
  using Output = In;
  static constexpr Traits traits{.kind = Kind::identity};
};

template <concepts::StaticShape Out>
struct BoundView {
  using Output = Out;
  static constexpr Traits traits{.kind = Kind::view};
};

// How the elements move when axis i of the output is axis Axes[i] of the input, counted from 0.
template <concepts::StaticShape In, int... Axes>
struct AxisOrder {
  using Output = typename ShapeOfExtents<extent_of<In>(Axes)...>::type;
  static constexpr std::array<int, sizeof...(Axes)> axes{Axes...};

  // Some axes of the output that are also neighbours in the input, and so move as one.
  struct Run {
    Index extent = 1;
    Index stride = 0;  // in the input
  };
  struct Runs {
    int count = 0;
    Run last{};
    Run before_last{};
  };

  static constexpr Runs runs() {
    Runs found;
    for (const int axis : axes) {
      const Lines lines = lines_along<In>(axis);
      if (lines.length == 1) continue;
      if (found.last.stride != lines.length * lines.inner) {
        // Without the type's name here, nvcc drops the designators.
        found = Runs{.count = found.count + 1, .before_last = found.last};
      }
      found.last = Run{.extent = found.last.extent * lines.length, .stride = lines.inner};
    }
    return found;
  }

  static constexpr bool moves = runs().count > 1;
  // Whether the input is a stack of matrices of `rows` by `columns`, which are transposed.
  static constexpr Index rows = runs().last.extent;
  static constexpr Index columns = runs().before_last.extent;
  static constexpr bool transposes =
      runs().count <= 3 && runs().before_last.stride == 1 && runs().last.stride == columns;
  // How many consecutive elements stay together.
  static constexpr Index piece = runs().last.stride == 1 ? runs().last.extent : 1;

  // Where element i of a batch of outputs is in the batch of inputs.
  LAMINA_HOST_DEVICE static Index source(Index i) {
    auto left = static_cast<std::size_t>(i);  // unsigned division by a constant is cheaper
    std::size_t outer = In::size;
    const std::size_t sample = left - left % outer;
    std::size_t at = sample;
    left -= sample;
    ((outer /= length<Axes>, at += left / outer * stride<Axes>, left %= outer), ...);
    return static_cast<Index>(at);
  }

  template <int Axis>
  static constexpr std::size_t length = to_size(lines_along<In>(Axis).length);
  template <int Axis>
  static constexpr std::size_t stride = to_size(lines_along<In>(Axis).inner);
};

// Copies inputs to outputs, or back again. Each row is one piece.
template <concepts::Scalar T, class Order, bool Back>
struct MovePieces {
  T* to;
  const T* from;

  LAMINA_HOST_DEVICE void operator()(Index row, auto columns) const {
    const Index output = row * Order::piece;
    const Index input = Order::source(output);
    columns.store(to + (Back ? input : output), columns.load(from + (Back ? output : input)));
  }
};

template <class Order>
struct BoundPermute {
  using Output = typename Order::Output;

  static constexpr Traits traits{
      .keeps_input = false, .keeps_output = false, .permutation = Order::axes};

  static void forward(const auto& context) {
    move<false>(context.queue(), context.input().data(), context.output());
  }

  static void backward(const auto& context) {
    move<true>(context.queue(), context.output_gradient().data(), context.input_gradient());
  }

  template <bool Back, concepts::Shape S, concepts::Device D, concepts::Scalar T>
  static void move(Queue<D> queue, const T* from, View<S, D, T> to) {
    if constexpr (Order::transposes) {
      constexpr Index rows = Back ? Order::columns : Order::rows;
      constexpr Index columns = Back ? Order::rows : Order::columns;
      MatrixKernels<D, T>::transpose(queue, from, to.data(), to.size() / (rows * columns), rows,
                                     columns);
    } else {
      for_each_cell<T>(queue, {.rows = to.size() / Order::piece, .columns = Order::piece},
                       MovePieces<T, Order, Back>{to.data(), from});
    }
  }
};

template <class Order>
using BoundAxisOrder =
    std::conditional_t<Order::moves, BoundPermute<Order>, BoundView<typename Order::Output>>;

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina {

/// Passes its input on.
struct Identity {
  static constexpr std::string_view name = "Identity";

 private:
  friend detail::PartAccess;

  template <detail::Field In>
  using Bound = detail::BoundIdentity<In>;
};

/// Makes each sample one row of its elements, in row-major order.
struct Flatten {
  static constexpr std::string_view name = "Flatten";

 private:
  friend detail::PartAccess;

  template <concepts::StaticShape In>
  using Bound = detail::BoundView<Shape<In::size>>;
};

/// Gives each sample these extents, with its elements in the same row-major order. One extent may
/// be -1, and is then whatever keeps the number of elements.
template <Index... Extents>
struct Reshape {
  static constexpr std::string_view name = "Reshape";

 private:
  friend detail::PartAccess;
  static constexpr int unknowns = (0 + ... + (Extents == -1 ? 1 : 0));
  static constexpr Index known_size = (Index{1} * ... * (Extents > 0 ? Extents : 1));

  template <concepts::StaticShape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(((Extents > 0 || Extents == -1) && ...) && unknowns <= 1,
                        "Reshape needs positive extents, but for one that may be -1") &&
           LAMINA_NEEDS(unknowns > 0 ? In::size % known_size == 0 : In::size == known_size,
                        "Reshape needs extents that hold as many elements as one sample has");
  }

  template <concepts::StaticShape In>
  using Bound = detail::BoundView<
      typename detail::ShapeOfExtents<(Extents > 0 ? Extents : In::size / known_size)...>::type>;
};

/// Reorders a sample's axes. They are counted as in PyTorch, and the batch is left out of the list:
/// `Permute<2, 1>` is `x.permute(0, 2, 1)`, and so is `Permute<-1, -2>`.
template <int... Axes>
struct Permute {
  static constexpr std::string_view name = "Permute";

 private:
  friend detail::PartAccess;
  using Spelling = Permute;
  static constexpr int rank = sizeof...(Axes);

  // Counted in a sample, without the batch.
  static constexpr int from_zero(int axis) { return axis < 0 ? rank + axis : axis - 1; }

  static constexpr bool names_each_axis() {
    for (int axis = 0; axis < rank; ++axis) {
      if (((from_zero(Axes) != axis) && ...)) return false;
    }
    return true;
  }

  template <concepts::StaticShape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(In::rank == rank && names_each_axis(),
                        "Permute needs each axis of a sample once, counted from 1");
  }

  template <concepts::StaticShape In>
  using Bound = detail::BoundAxisOrder<detail::AxisOrder<In, from_zero(Axes)...>>;
};

}  // namespace lamina
