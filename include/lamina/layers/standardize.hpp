// Defines `Standardize`, which scales a model's input features by their mean and standard deviation
// over the training set. The layer only applies those statistics, and `fit` or `fit_standardize`
// measures them.
#pragma once

#include <array>
#include <string_view>

#include "lamina/backend/rowwise_kernels.hpp"
#include "lamina/layers/device_error.hpp"
#include "lamina/layers/layer.hpp"
#include "lamina/layers/options.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// This kernel computes y = (x - mean) / deviation. The backward pass uses it too, with a null mean.
// It treats the batch as a matrix, and each call handles the part of a row that `columns` covers,
// which is one element or one SIMD vector.
template <concepts::Scalar T>
struct ShiftAndDivide {
  T* y;
  const T* x;
  const T* mean;
  const T* deviation;
  Divisor<dynamic> features;
  // This many consecutive elements belong to one feature.
  Index run_length;

  // Returns the length of a row. A row is normally the consecutive elements of one feature. If the
  // features are the innermost axis, a row has one element of each feature instead.
  LAMINA_HOST_DEVICE Index width() const { return run_length == 1 ? features.value() : run_length; }

  LAMINA_HOST_DEVICE void operator()(Index row, auto columns) const {
    using Value = typename decltype(columns)::Value;
    Value value = columns.load(x + row * width());
    if (run_length == 1) {
      if (mean != nullptr) value = value - columns.load(mean);
      value = value / columns.load(deviation);
    } else {
      if (mean != nullptr) value = value - Value(mean[features.remainder(row)]);
      value = value / Value(deviation[features.remainder(row)]);
    }
    columns.store(y + row * width(), value);
  }
};

// This kernel makes the model throw after the pass if the statistics have not been set. A deviation
// is 0 only until it has been measured.
template <concepts::Scalar T>
struct ReportIfUnmeasured {
  const T* deviation;
  DeviceError* device_error;

  LAMINA_HOST_DEVICE void operator()(Index /*position*/) const {
    if (deviation[0] == 0 && device_error->kind == DeviceErrorKind::none)
      device_error->kind = DeviceErrorKind::unmeasured;
  }
};

// Implements `Standardize` for the input shape `In`, whose features are along `Axis`.
template <concepts::Shape In, int Axis>
struct BoundStandardize {
  static constexpr Index features = extent_of<In>(Axis);

  using Output = In;

  static constexpr std::array parameters{
      Parameter{.name = "mean", .shape = {features}, .role = Parameter::Role::buffer},
      Parameter{.name = "std", .shape = {features}, .role = Parameter::Role::buffer}};

  static constexpr Traits traits{.keeps_input = false,
                                 .keeps_output = false,
                                 .in_place = true,
                                 .reports = true,
                                 .flops = 2 * static_size<In>,
                                 .definition = {.computes = Computes::standardize, .axis = Axis}};
  // A sequence can be fed one time step at a time, unless the features are along the time axis.
  static constexpr bool streams = Axis > 0;

  template <class Context>
  static void forward(const Context& context) {
    using T = typename Context::Scalar;
    for_each_position(context.queue(), 1,
                      ReportIfUnmeasured<T>{context.buffer(1).data(), context.device_error()});
    apply(context, context.output(), context.input().data(), context.buffer(0).data());
  }

  template <class Context>
  static void backward(const Context& context) {
    apply(context, context.input_gradient(), context.output_gradient().data(), nullptr);
  }

  template <class Context>
  static void apply(const Context& context, const auto& to, const typename Context::Scalar* from,
                    const typename Context::Scalar* mean) {
    using T = typename Context::Scalar;
    if (to.size() == 0) return;
    const Index run_length = slices_along(to.extents(), Axis + 1).inner;
    const ShiftAndDivide<T> functor{
        to.data(), from, mean, context.buffer(1).data(), Divisor<dynamic>{features}, run_length};
    for_each_cell<T>(context.queue(),
                     {.rows = to.size() / functor.width(), .columns = functor.width()}, functor);
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina {

/// Computes y = (x - mean) / std, with a mean and a standard deviation for each feature. These are
/// buffers, which the first `fit`, or `fit_standardize`, sets from the training set, and which
/// training then leaves alone. A pass throws until they are set or loaded.
///
/// The only option is `Dim`, the axis of the features. By default that is the channels of an input
/// with three or more axes, and the last axis of any other.
template <class... Options>
struct Standardize {
  static constexpr std::string_view name = "Standardize";

 private:
  friend detail::PartAccess;
  using Spelling = Standardize;
  using enum detail::OptionKind;
  using Given = detail::OptionList<Options...>;

  // Converts `Dim`, in which the batch is axis 0, to an axis of one sample.
  static constexpr int axis(int rank) {
    const int chosen = Given::template get<dim>(rank > 2 ? 1 : -1);
    return chosen < 0 ? rank + chosen : chosen - 1;
  }

  template <concepts::Shape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(Given::only({dim}), "Standardize takes no option but Dim, once") &&
           LAMINA_NEEDS(In::rank > 0, "Standardize needs an input with one axis or more") &&
           LAMINA_NEEDS(
               axis(In::rank) >= 0 && axis(In::rank) < In::rank,
               "Standardize needs a Dim that its input has, other than the batch's Dim<0>") &&
           LAMINA_NEEDS(detail::extent_of<In>(axis(In::rank)) != dynamic,
                        "Standardize needs a static extent on Dim, since that sizes its buffers");
  }

  template <concepts::Shape In>
  using Bound = detail::BoundStandardize<In, axis(In::rank)>;
};

}  // namespace lamina
