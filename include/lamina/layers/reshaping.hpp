// Defines the layers that only rearrange elements: `Identity`, `Flatten`, `Reshape` and `Permute`.
// If no element moves in memory, the planner drops the layer from the network, so its
// implementation needs no `forward` or `backward`. Only `Permute` can move elements.
#pragma once

#include <array>
#include <cstddef>
#include <span>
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
template <concepts::Shape Out>
struct BoundView {
  using Output = Out;
  static constexpr Traits traits{.kind = Kind::view, .definition = {Computes::reshape}};

  // A single dynamic extent follows from the number of elements. An output has several only after a
  // `Permute` that moves nothing, which leaves them in the same order.
  static void sizes(LayerSizes& layer) {
    if (dynamic_axes<Out> > 1) return;
    const SymInt size = layer.input_size();
    const SymInt inferred = Out::is_dynamic ? floor_divide(size, static_size<Out>) : 1;
    for (std::size_t axis = 0; axis < Out::extents.size(); ++axis) {
      if (Out::extents[axis] == dynamic) layer.output[axis] = inferred;
    }
    layer.require_equal_products(size, inferred * static_size<Out>);
  }
};

// A run is a group of adjacent axes of a `Permute`'s output that are adjacent, and in the same
// order, in its input too. It moves as if it were one axis, with this extent and this stride in the
// input.
struct AxisRun {
  Index extent = 1;
  Index stride = 0;
};

// This holds the number of runs in one sample, ignoring axes of extent 1, and the innermost two.
struct AxisRuns {
  int count = 0;
  AxisRun last{};
  AxisRun before_last{};

  // Returns whether the input is a stack of matrices with `last.extent` rows, and the output is the
  // stack of their transposes. The backend has a fast kernel for that.
  constexpr bool transposes() const {
    return count <= 3 && before_last.stride == 1 && last.stride == before_last.extent;
  }
  // Returns the length of the contiguous pieces in which the elements move.
  constexpr Index piece() const { return last.stride == 1 ? last.extent : 1; }
};

// Finds the runs when axis i of the output is axis `axes[i]` of a sample with these extents.
constexpr AxisRuns find_runs(std::span<const Index> extents, std::span<const int> axes) {
  AxisRuns found;
  for (const int axis : axes) {
    const AxisSlices lines = slices_along(extents, axis);
    if (lines.length == 1) continue;
    if (found.last.stride != lines.length * lines.inner) {
      // The type is named here because nvcc would otherwise drop the designators.
      found = AxisRuns{.count = found.count + 1, .before_last = found.last};
    }
    found.last = AxisRun{.extent = found.last.extent * lines.length, .stride = lines.inner};
  }
  return found;
}

// Works out how elements move when axis i of the output is axis `Axes[i]` of the input. The axes
// are those of one sample, counted from 0. An object holds the extents of a batch of inputs.
template <concepts::Shape In, int... Axes>
struct AxisOrder {
  using Output = typename ShapeOfExtents<extent_of<In>(Axes)...>::type;
  static constexpr std::array<int, sizeof...(Axes)> axes{Axes...};

  // The same axes form runs whatever the extents above 1 are, so 2 stands for a dynamic one.
  static constexpr AxisRuns typical_runs() {
    ExtentsOf<In> sample = In::extents;
    for (Index& extent : sample) extent = extent == dynamic ? 2 : extent;
    return find_runs(sample, axes);
  }

  // With one run or none, every element stays where it is.
  static constexpr bool moves = typical_runs().count > 1;
  static constexpr bool transposes = typical_runs().transposes();
  // For a dynamic shape, this is only a typical length.
  static constexpr Index piece = typical_runs().piece();

  ExtentsOf<Batched<In>> extents;

  // Returns the index in a batch of inputs from which element i of a batch of outputs comes.
  LAMINA_HOST_DEVICE Index source(Index i) const {
    // The arithmetic is unsigned, since that makes division by a constant cheaper.
    auto remainder = static_cast<std::size_t>(i);
    std::size_t outer = stride<-1>();
    const std::size_t sample = remainder - remainder % outer;
    std::size_t at = sample;
    remainder -= sample;
    ((outer /= length<Axes>(), at += remainder / outer * stride<Axes>(), remainder %= outer), ...);
    return static_cast<Index>(at);
  }

 private:
  template <int Axis>
  static constexpr Index declared = extent_of<In>(Axis);

  // These two are constants wherever the extents are static.
  template <int Axis>
  LAMINA_HOST_DEVICE std::size_t length() const {
    return to_size(declared<Axis> == dynamic ? extents[Axis + 1] : declared<Axis>);
  }
  template <int Axis>
  LAMINA_HOST_DEVICE std::size_t stride() const {
    return ((Axes > Axis ? length<Axes>() : 1) * ...);
  }
};

// This kernel copies each contiguous piece from the input to the output or, for `Back`, from the
// output's gradient to the input's. `row` is the piece's index, and `columns` loads and stores one
// element or one SIMD vector of it.
template <concepts::Scalar T, class Order, bool Back>
struct MovePieces {
  T* to;
  const T* from;
  Order order;
  Index piece;

  LAMINA_HOST_DEVICE void operator()(Index row, auto columns) const {
    const Index output = row * (Order::Output::is_dynamic ? piece : Order::piece);
    const Index input = order.source(output);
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

  static void sizes(LayerSizes& layer) {
    for (std::size_t axis = 0; axis < Order::axes.size(); ++axis) {
      layer.output[axis] = layer.input(0, Order::axes[axis]);
    }
  }

  static void forward(const auto& context) {
    const auto x = context.input();
    move<false>(context.queue(), x.extents(), x.size(), x.data(), context.output().data());
  }

  static void backward(const auto& context) {
    const auto dx = context.input_gradient();
    move<true>(context.queue(), dx.extents(), dx.size(), context.output_gradient().data(),
               dx.data());
  }

  // `extents` and `size` are those of the batch of inputs.
  template <bool Back, concepts::Device D, concepts::Scalar T>
  static void move(Queue<D> queue, const ExtentsOf<Batched<Output>>& extents, Index size,
                   const T* from, T* to) {
    if (size == 0) return;
    const AxisRuns runs = find_runs(std::span<const Index>{extents}.subspan(1), Order::axes);
    if constexpr (Order::transposes) {
      // If a dynamic extent of 1 leaves a single run, the matrices have one row or one column.
      const Index rows = Back ? runs.before_last.extent : runs.last.extent;
      const Index columns = Back ? runs.last.extent : runs.before_last.extent;
      MatrixKernels<D, T>::transpose(queue, from, to, size / (rows * columns), rows, columns);
    } else {
      for_each_cell<T>(queue, {.rows = size / runs.piece(), .columns = runs.piece()},
                       MovePieces<T, Order, Back>{to, from, Order{extents}, runs.piece()});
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

  template <concepts::Shape In>
  using Bound = detail::BoundView<Shape<In::size>>;
};

/// Gives each sample these extents, with its elements in the same row-major order. One extent may
/// be -1, and is then inferred from the number of elements. It is dynamic if the input is.
template <Index... Extents>
struct Reshape {
  static constexpr std::string_view name = "Reshape";

 private:
  friend detail::PartAccess;
  static constexpr int unknowns = (0 + ... + (Extents == -1 ? 1 : 0));
  static constexpr Index known_size = (Index{1} * ... * (Extents > 0 ? Extents : 1));

  // If the input has a dynamic extent, the model checks the rest when it is given a batch.
  template <concepts::Shape In>
  static constexpr bool can_hold() {
    if (In::is_dynamic) return unknowns > 0 || known_size % detail::static_size<In> == 0;
    return unknowns > 0 ? In::size % known_size == 0 : In::size == known_size;
  }

  template <concepts::Shape In>
  static constexpr Index inferred = In::is_dynamic ? dynamic : In::size / known_size;

  template <concepts::Shape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(((Extents > 0 || Extents == -1) && ...) && unknowns <= 1,
                        "Reshape needs positive extents, but for one that may be -1") &&
           LAMINA_NEEDS(can_hold<In>(),
                        "Reshape needs extents that hold as many elements as one sample has");
  }

  template <concepts::Shape In>
  using Bound = detail::BoundView<
      typename detail::ShapeOfExtents<(Extents > 0 ? Extents : inferred<In>)...>::type>;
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

  template <concepts::Shape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(In::rank == rank && names_each_axis(),
                        "Permute needs each axis of a sample once, counted from 1");
  }

  template <concepts::Shape In>
  using Bound = detail::BoundAxisOrder<detail::AxisOrder<In, sample_axis(Axes)...>>;
};

}  // namespace lamina
