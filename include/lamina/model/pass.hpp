#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <tuple>
#include <utility>
#include <vector>

#include "lamina/model/precision.hpp"
#include "lamina/plan/executor.hpp"
#include "lamina/plan/plan_set.hpp"

namespace lamina::inline LAMINA_ISA {

/// The settings of a training pass.
struct ForwardOptions {
  /// Whether `backward` also finds the gradients of the inputs.
  bool input_gradient = false;
};

template <concepts::Layer Net, concepts::Input In, concepts::Device D, detail::ModelScalar T,
          detail::PrecisionOption... Options>
class Model;

namespace detail {

// How a pass takes part in a batch that is larger than its own.
struct ShardContext {
  Index first_sample = 0;  // its place there
  StatsAllReduce* all_reduce = nullptr;
  OpObserver* observer = nullptr;
};

// Model::Pass.
template <concepts::Device D, ModelScalar T, class Outputs, class Inputs>
class Pass;

template <concepts::Device D, ModelScalar T, concepts::StaticShape... Out, Field... In>
class Pass<D, T, List<Out...>, List<In...>> {
 public:
  /// The network's output, or a tuple if it has several. It is a view, or a copy if the pass is a
  /// temporary. Throws if the pass is empty.
  auto output() const& { return batches_in<const T>(plan().outputs); }
  auto output() const&& {
    const auto views = output();
    return unpack(views, [](const auto&... each) { return pack(each.template to<D>()...); });
  }

  /// The gradient of input number `I`, from the last `backward`. It is a view, or a copy if the
  /// pass is a temporary. Throws if there was none, or if `forward` was not asked for it.
  template <std::size_t I = 0>
  auto input_gradient() const& {
    using Source = std::tuple_element_t<I, std::tuple<In...>>;
    static_assert(concepts::StaticShape<Source>,
                  "only an input of the model's scalar has a gradient");
    const Slot slot = plan().input_gradients[I];
    if (plan_ != &plans_->input_gradients) {
      fail("input_gradient needs forward(x, {.input_gradient = true})");
    }
    if (slot == no_slot) fail("no output depends on input ", I, ", so it has no gradient");
    if (!has_gradients_) fail("input_gradient needs a call of backward first");
    return executor_.template batch_in<ShapeOf<Source>, const T>(slot);
  }
  template <std::size_t I = 0>
  auto input_gradient() const&& {
    return input_gradient<I>().template to<D>();
  }

 private:
  template <concepts::Layer, concepts::Input, concepts::Device, ModelScalar, PrecisionOption...>
  friend class lamina::Model;
  friend Access;

  template <concepts::ViewElement E>
  auto batches_in(const std::vector<Slot>& slots) const {
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return pack(executor_.template batch_in<Out, E>(slots[I])...);
    }(std::index_sequence_for<Out...>{});
  }

  const Plan& plan() const {
    if (plans_ == nullptr) fail("the pass is empty: it was moved from, or forward did not fill it");
    return *plan_;
  }

  std::shared_ptr<const PlanSet> plans_;
  const Plan* plan_ = nullptr;
  Executor<D> executor_;
  std::array<Storage<D>, sizeof...(In)> inputs_;  // unless they are borrowed
  Storage<D> buffers_before_;
  const void* owner_ = nullptr;  // the model's buffers, which move with it
  std::uint64_t version_ = 0;
  ShardContext shard_;
  bool has_gradients_ = false;
};

}  // namespace detail
}  // namespace lamina::inline LAMINA_ISA
