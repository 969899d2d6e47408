// Defines the layers that only rearrange elements: `Identity`, `Flatten`, `Reshape` and `Permute`.
// If no element moves in memory, the planner drops the layer from the network, so its
// implementation needs no `forward` or `backward`. Only `Permute` can move elements.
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

// Implements a layer that gives its input's memory the shape `Out`.
template <concepts::StaticShape Out>
struct BoundView {
  using Output = Out;
  static constexpr Traits traits{.kind = Kind::view, .definition = {Computes::reshape}};
};

// Works out at compile time how elements move when axis i of the output is axis `Axes[i]` of the
// input. The axes are those of one sample, counted from 0.
template <concepts::StaticShape In, int... Axes>
struct AxisOrder {
  using Output = typename ShapeOfExtents<extent_of<In>(Axes)...>::type;
  static constexpr std::array<int, sizeof...(Axes)> axes{Axes...};

  // A run is a group of adjacent output axes that are adjacent, and in the same order, in the input
  // too. It moves as if it were one axis, with this extent and this stride in the input.
  struct Run {
    Index extent = 1;
    Index stride = 0;
  };
  struct Runs {
    int count = 0;
    Run last{};
    Run before_last{};
  };

  // Splits the output's axes into runs, ignoring axes of extent 1, and returns their number and the
  // innermost two.
  static constexpr Runs runs() {
    Runs found;
    for (const int axis : axes) {
      const AxisSlices lines = slices_along<In>(axis);
      if (lines.length == 1) continue;
      if (found.last.stride != lines.length * lines.inner) {
        // The type is named here because nvcc would otherwise drop the designators.
        found = Runs{.count = found.count + 1, .before_last = found.last};
      }
      found.last = Run{.extent = found.last.extent * lines.length, .stride = lines.inner};
    }
    return found;
  }

  // With one run or none, every element stays where it is.
  static constexpr bool moves = runs().count > 1;
  // `transposes` is true if the input is a stack of `rows` by `columns` matrices, and the output is
  // the stack of their transposes. The backend has a fast kernel for that.
  static constexpr Index rows = runs().last.extent;
  static constexpr Index columns = runs().before_last.extent;
  static constexpr bool transposes =
      runs().count <= 3 && runs().before_last.stride == 1 && runs().last.stride == columns;
  // The elements move in contiguous pieces of this length.
  static constexpr Index piece = runs().last.stride == 1 ? runs().last.extent : 1;

  // Returns the index in a batch of inputs from which element i of a batch of outputs comes.
  LAMINA_HOST_DEVICE static Index source(Index i) {
    // The arithmetic is unsigned, since that makes division by a constant cheaper.
    auto remainder = static_cast<std::size_t>(i);
    std::size_t outer = In::size;
    const std::size_t sample = remainder - remainder % outer;
    std::size_t at = sample;
    remainder -= sample;
    ((outer /= length<Axes>, at += remainder / outer * stride<Axes>, remainder %= outer), ...);
    return static_cast<Index>(at);
  }

  template <int Axis>
  static constexpr std::size_t length = to_size(slices_along<In>(Axis).length);
  template <int Axis>
  static constexpr std::size_t stride = to_size(slices_along<In>(Axis).inner);
};

// This kernel copies each contiguous piece from the input to the output or, for `Back`, from the
// output's gradient to the input's. `row` is the piece's index, and `columns` loads and stores one
// element or one SIMD vector of it.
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

// Implements a `Permute` that moves elements. `Order` is an `AxisOrder`.
template <class Order>
struct BoundPermute {
  using Output = typename Order::Output;

  static constexpr Traits traits{.keeps_input = false,
                                 .keeps_output = false,
                                 .permutation = Order::axes,
                                 .definition = {Computes::permute}};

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

/// Returns its input unchanged.
struct Identity {
  static constexpr std::string_view name = "Identity";

 private:
  friend detail::PartAccess;

  template <detail::Field In>
  using Bound = detail::BoundIdentity<In>;
};

/// Gives each sample a single axis, with its elements in row-major order.
struct Flatten {
  static constexpr std::string_view name = "Flatten";

 private:
  friend detail::PartAccess;

  template <concepts::StaticShape In>
  using Bound = detail::BoundView<Shape<In::size>>;
};

/// Gives each sample these extents, with its elements in the same row-major order. One extent may
/// be -1, and is then inferred from the number of elements.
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

/// Reorders a sample's axes. They are counted as in PyTorch, but the batch's axis 0 is left out of
/// the list. For example, `Permute<2, 1>` and `Permute<-1, -2>` both mean `x.permute(0, 2, 1)`.
template <int... Axes>
struct Permute {
  static constexpr std::string_view name = "Permute";

 private:
  friend detail::PartAccess;
  using Spelling = Permute;
  static constexpr int rank = sizeof...(Axes);

  // Converts PyTorch's number for an axis, in which the batch is 0, to an axis of one sample.
  static constexpr int sample_axis(int axis) { return axis < 0 ? rank + axis : axis - 1; }

  static constexpr bool names_each_axis() {
    for (int axis = 0; axis < rank; ++axis) {
      if (((sample_axis(Axes) != axis) && ...)) return false;
    }
    return true;
  }

  template <concepts::StaticShape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(In::rank == rank && names_each_axis(),
                        "Permute needs each axis of a sample once, counted from 1");
  }

  template <concepts::StaticShape In>
  using Bound = detail::BoundAxisOrder<detail::AxisOrder<In, sample_axis(Axes)...>>;
};

}  // namespace lamina
