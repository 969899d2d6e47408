#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <span>
#include <type_traits>
#include <utility>

#include "lamina/model/concept.hpp"
#include "lamina/model/frame.hpp"
#include "lamina/model/signature.hpp"

namespace lamina {
namespace detail {

// The number of elements that a range's type gives it, if any.
template <class Range>
constexpr Index length_of() {
  if constexpr (concepts::Tensor<Range>) {
    return std::remove_cvref_t<Range>::Shape::size;
  } else {
    constexpr std::size_t extent = decltype(std::span{std::declval<Range&>()})::extent;
    return extent == std::dynamic_extent ? dynamic : static_cast<Index>(extent);
  }
}

// Exactly `Size` elements of a span, an array, a vector or a tensor. The size is dynamic only after
// a mistake in the network.
template <concepts::ViewElement T, Index Size>
struct Exactly {
  template <class Range>
    requires std::constructible_from<std::span<T>, Range&>
  Exactly(Range&& elements)  // NOLINT(bugprone-forwarding-reference-overload): it is no range
      : data(first_of(elements)) {
    static_assert(length_of<Range>() == dynamic || length_of<Range>() == Size || Size == dynamic,
                  "Predictor needs as many elements as one sample of the model's input or output");
    if (std::ssize(elements) != Size) {
      fail("Predictor needs ", Size, " elements here, not ", std::ssize(elements));
    }
  }

  static T* first_of(std::span<T> elements) { return elements.data(); }

  T* data;
};

// With s = weight / sqrt(running_var + eps), the product's weights become w s, and its bias
// (b - running_mean) s + bias.
template <concepts::Scalar T>
LAMINA_COLD void apply_fold(const Fold& fold, State<Cpu>& state) {
  const auto in = [](Storage<Cpu>& home, const Segment& segment) {
    return std::span<T>{home.as<T>() + segment.offset / sizeof(T), to_size(segment.size)};
  };
  const std::span<T> w = in(state.parameters, fold.product->segments[0]);
  const std::span<T> b = in(state.parameters, fold.product->segments[1]);
  const std::span<T> weight = in(state.parameters, fold.norm->segments[0]);
  const std::span<T> bias = in(state.parameters, fold.norm->segments[1]);
  const std::span<T> mean = in(state.buffers, fold.norm->segments[2]);
  const std::span<T> variance = in(state.buffers, fold.norm->segments[3]);
  const auto eps = static_cast<T>(fold.norm->layer->traits.eps);

  for (std::size_t c = 0; c < weight.size(); ++c) {
    const T scale = weight[c] / std::sqrt(variance[c] + eps);
    for (std::size_t i = c; i < w.size(); i += weight.size()) w[i] *= scale;
    bias[c] += ((b.empty() ? T(0) : b[c]) - mean[c]) * scale;
  }
}

template <concepts::Device D>
Storage<Cpu> on_host(const Storage<D>& storage) {
  Storage<Cpu> copy{storage.bytes()};
  transfer<Cpu, D>(copy.data(), storage.data(), storage.bytes());
  return copy;
}

template <concepts::Scalar T, Index Outputs, class Inputs>
class FrozenModel;

template <concepts::Scalar T, Index Outputs, Field... In>
class FrozenModel<T, Outputs, List<In...>> {
 public:
  LAMINA_COLD FrozenModel(const Table& table, const auto& state)
      : plan_(Planner::plan(table, Use::frozen)),
        state_{.parameters = on_host(state.parameters),
               .gradients = {},
               .buffers = on_host(state.buffers)} {
    for (const Fold& fold : plan_.folds) apply_fold<T>(fold, state_);
    plan_.folds.clear();  // they point into the table
    frame_.prepare(plan_, 1, Queue<Cpu>::serial());
  }

  LAMINA_COLD FrozenModel(const FrozenModel& other) : plan_(other.plan_), state_(other.state_) {
    frame_.prepare(plan_, 1, Queue<Cpu>::serial());
  }
  FrozenModel& operator=(const FrozenModel& other) {
    if (this != &other) *this = FrozenModel{other};
    return *this;
  }
  FrozenModel(FrozenModel&&) noexcept = default;
  FrozenModel& operator=(FrozenModel&&) noexcept = default;
  ~FrozenModel() = default;

  /// Reads one sample from each input, and writes its output. Each may be a span, an array, a
  /// vector or a tensor. Throws if one has the wrong size.
  void operator()(Exactly<const typename Typed<In, T>::Element, ShapeOf<In>::size>... inputs,
                  Exactly<T, Outputs> output) {
    if (plan_.inputs.empty()) fail("the predictor was moved from");
    frame_.bind(plan_, std::array<const void*, sizeof...(In)>{inputs.data...});
    frame_.forward(plan_, reading(state_));
    Memory<Cpu>::copy(output.data, frame_.batch_in<Shape<>, const T>(plan_.output).data(),
                      sizeof(T) * to_size(Outputs));
  }

 private:
  Plan plan_;
  State<Cpu> state_;
  Frame<Cpu> frame_;
};

template <concepts::Model M>
using FrozenModelOf = FrozenModel<typename M::Scalar, is_refused<M> ? dynamic : M::Output::size,
                                  FieldsOf<typename M::Input, typename M::Scalar>>;

}  // namespace detail

/// A frozen copy of a model that predicts one sample at a time, as `predictor(input, output)`. A
/// call runs on the CPU, on the calling thread, and never allocates or locks. Give each thread its
/// own copy.
template <concepts::Model M>
class Predictor : public detail::FrozenModelOf<M> {
 public:
  explicit Predictor(const M& model)
      : detail::FrozenModelOf<M>(detail::Access::host_table(model), detail::Access::state(model)) {}
};

}  // namespace lamina
