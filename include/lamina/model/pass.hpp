// Defines the result of `Model::forward`, which holds the activations that `Model::backward` needs.
// It takes the place of the autograd graph that a PyTorch tensor carries.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <tuple>
#include <utility>

#include "lamina/model/precision.hpp"
#include "lamina/plan/executor.hpp"
#include "lamina/plan/plan_set.hpp"

namespace lamina::inline LAMINA_ISA {

/// The settings of `Model::forward`.
struct ForwardOptions {
  /// Whether `backward` also computes the gradients with respect to the inputs.
  bool input_gradient = false;
};

template <concepts::Layer Net, concepts::Input In, concepts::Device D, detail::ModelScalar T,
          detail::PrecisionOption... Options>
class Model;

namespace detail {

// Describes a pass that runs only part of a batch: a micro-batch, or one rank's shard.
struct ShardContext {
  // This is the position of the pass's first sample in the whole batch. Random numbers are keyed by
  // that position, so they do not depend on how the batch is split.
  Index first_sample = 0;
  // If this is set, batch norm uses it to add up its statistics over all ranks.
  StatsAllReduce* all_reduce = nullptr;
  // If this is set, it is told of each backward operation, so that it can start to all-reduce the
  // gradients that are complete.
  OpObserver* observer = nullptr;
  // This is passed on to `PassState::starts_gradients`.
  bool starts_gradients = false;
  // If this is set, the caller has filled `PassCore::buffers_before`, and counts the pass itself.
  bool caller_saves_buffers = false;
};

// The part of a training pass that does not depend on the network's type. `ModelCore::forward`
// fills it in.
template <concepts::Device D>
struct PassCore {
  const Plan& checked_plan() const {
    if (plans == nullptr) fail("the pass is empty: it was moved from, or forward did not fill it");
    return *plan;
  }

  // This keeps `plan` alive if the model is planned again. It is null if the pass is empty.
  std::shared_ptr<const PlanSet> plans;
  const Plan* plan = nullptr;
  Executor<D> executor;
  // This is a copy of the model's buffers from before the forward pass.
  Storage<D> buffers_before;
  // The address of the model's buffers identifies the model, since it survives a move.
  const void* owner = nullptr;
  // This is the version of the model's parameters that the forward pass used.
  std::uint64_t version = 0;
  ShardContext shard;
  bool has_gradients = false;
};

// This is `Model::Pass`. It adds the shapes of the outputs and inputs to a `PassCore`.
template <concepts::Device D, ModelScalar T, class Outputs, class Inputs>
class Pass;

template <concepts::Device D, ModelScalar T, Field... Out, Field... In>
class Pass<D, T, List<Out...>, List<In...>> {
 public:
  /// Returns the network's output, or a tuple if it has several. The result is a view, or a copy if
  /// the pass is a temporary. Throws if the pass is empty.
  auto output() const& {
    const Plan& plan = core_.checked_plan();
    return [&]<std::size_t... N>(std::index_sequence<N...>) {
      return pack(
          core_.executor.template batch_in<ShapeOf<Out>, const typename Typed<Out, T>::Element>(
              plan.outputs[N], output_type(N))...);
    }(std::index_sequence_for<Out...>{});
  }
  auto output() const&& {
    const auto views = output();
    return unpack(views, [](const auto&... each) { return pack(each.template to<D>()...); });
  }

  /// Returns the gradient with respect to input number `N`, as computed by the last `backward`. The
  /// result is a view, or a copy if the pass is a temporary. Throws if `backward` has not run, or
  /// if `forward` was not given `.input_gradient = true`.
  template <std::size_t N = 0>
  auto input_gradient() const& {
    using Source = std::tuple_element_t<N, std::tuple<In...>>;
    static_assert(concepts::Shape<Source>, "only an input of the model's scalar has a gradient");
    const Slot slot = core_.checked_plan().input_gradients[N];
    if (core_.plan != &core_.plans->input_gradients) {
      fail("input_gradient needs forward(x, {.input_gradient = true})");
    }
    if (slot == no_slot) fail("no output depends on input ", N, ", so it has no gradient");
    if (!core_.has_gradients) fail("input_gradient needs a call of backward first");
    return core_.executor.template batch_in<ShapeOf<Source>, const T>(slot,
                                                                      core_.plans->graph.inputs[N]);
  }
  template <std::size_t N = 0>
  auto input_gradient() const&& {
    return input_gradient<N>().template to<D>();
  }

 private:
  template <concepts::Layer, concepts::Input, concepts::Device, ModelScalar, PrecisionOption...>
  friend class lamina::Model;
  friend Access;

  // Copies the gradient of the first real output from number `next` on into the pass, and moves
  // `next` past that output.
  template <concepts::Tensor G>
  void set_output_gradient(std::size_t& next, const G& gradient) {
    constexpr std::array<bool, sizeof...(Out)> is_integer{is_typed<Out>...};
    while (is_integer[next]) ++next;
    auto wanted = gradient.extents();
    const Sizes sizes = core_.executor.sizes();
    for (std::size_t axis = 0; axis < wanted.size(); ++axis) {
      wanted[axis] = axis == 0 ? sizes.batch : output_type(next).extent(axis - 1).at(sizes);
    }
    if (gradient.extents() != wanted) {
      fail("backward needs a gradient of shape ", wanted, ", not ", gradient.extents());
    }
    transfer<D, typename G::Device>(core_.executor.address(core_.plan->output_gradients[next++]),
                                    gradient.data(), sizeof(T) * to_size(gradient.size()));
  }

  const ValueType& output_type(std::size_t i) const {
    const OpGraph& graph = core_.plans->graph;
    return graph.type_of(graph.outputs[i]);
  }

  PassCore<D> core_;
  // The backward pass reads the inputs, so the pass owns copies of them.
  std::array<Storage<D>, sizeof...(In)> inputs_;
};

}  // namespace detail
}  // namespace lamina::inline LAMINA_ISA
