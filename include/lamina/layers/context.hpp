// What a layer's functions are given: its tensors for one pass, found through the plan's wiring.
#pragma once

#include <cstddef>
#include <cstdint>
#include <tuple>
#include <vector>

#include "lamina/core/device.hpp"
#include "lamina/layers/device_error.hpp"
#include "lamina/layers/layer.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// The number of a buffer in a plan. Buffer 0 does not exist, and its address is null.
using Slot = std::size_t;
inline constexpr Slot no_slot = 0;

// Where one of a layer's parameters or buffers is. An absent one has no elements.
struct TensorSlice {
  std::size_t offset = 0;
  Index size = 0;
  Parameter::Role role = Parameter::Role::absent;
  std::size_t entry = 0;  // in the catalogue
  bool frozen = false;
};

// What the planner decided for one operation.
struct OpBindings {
  std::vector<Slot> inputs{};
  std::vector<Slot> input_gradients{};
  Slot output = no_slot;
  Slot output_gradient = no_slot;
  Slot other_gradient = no_slot;  // a second term of the output's, for a batch norm
  Slot saved = no_slot;
  Slot statistics = no_slot;
  std::vector<TensorSlice> slices{};
  Activation activation = Activation::none;  // fused after the layer
  bool rectified = false;                    // for a max pool, whether it undoes the ReLU before it
  std::uint32_t layer = 0;                   // its place before fusion, which keys random numbers
  double dropout = 0;
  Slot carried = no_slot;
  Index rows = 0;  // of one sample, in the planner's own operations
  Index columns = 0;
  Lines lines{};             // the steps of one sample, where padding is cleared
  std::size_t prepared = 0;  // the offset of what its layer prepared for a Predictor
  std::string path{};        // of a user's layer, for its errors

  const TensorSlice& slice(std::size_t i, Parameter::Role role) const {
    if (i >= slices.size() || (slices[i].size > 0 && slices[i].role != role)) refuse(i);
    return slices[i];
  }

  [[noreturn]] LAMINA_NOINLINE static void refuse(std::size_t i) {
    fail("the layer asked for parameter ", i, ", which it lacks or gave another role");
  }
};

// Is told how far a backward pass has come.
class OpObserver {
 public:
  OpObserver() = default;
  OpObserver(const OpObserver&) = delete;
  OpObserver& operator=(const OpObserver&) = delete;
  virtual ~OpObserver() = default;

  // This many operations have run, or have been queued on the device.
  virtual void passed(std::size_t operations) = 0;
};

// What all the operations of one pass share.
struct PassState {
  Index batch = 0;
  bool training = false;
  RandomSource random{};  // but for the layer
  void* const* addresses = nullptr;
  const std::byte* parameters = nullptr;
  std::byte* gradients = nullptr;
  std::byte* buffers = nullptr;
  const std::byte* prepared = nullptr;
  const void* queue = nullptr;
  Fault* faults = nullptr;
  StatsAllReduce* all_reduce = nullptr;
  OpObserver* observer = nullptr;
};

// A layer's context with its types erased, which is how the plan's operations are called.
struct Call {
  const PassState& pass;
  const OpBindings& bindings;
};

// What a built-in layer is given.
template <concepts::Device D, ModelScalar T, Field Out, Field... In>
class Context {
  using Role = Parameter::Role;
  template <Field F>
  using Writable = View<Batched<ShapeOf<F>>, D, typename Typed<F, T>::Element>;
  template <Field F>
  using Readable = View<Batched<ShapeOf<F>>, D, const typename Typed<F, T>::Element>;
  template <std::size_t I>
  using Source = std::tuple_element_t<I, std::tuple<In...>>;

 public:
  using Device = D;
  using Scalar = T;

  explicit Context(const Call& call) : pass_(call.pass), bindings_(call.bindings) {}

  Index batch_size() const { return pass_.batch; }
  bool training() const { return pass_.training; }

  // Batches. Backward overwrites an input's gradient, which has no rows if nothing needs it.
  template <std::size_t I = 0>
  Readable<Source<I>> input() const {
    return batch_in<Source<I>>(bindings_.inputs[I]);
  }
  template <std::size_t I = 0>
  Writable<Source<I>> input_gradient() const {
    return batch_in<Source<I>>(bindings_.input_gradients[I]);
  }
  Writable<Out> output() const { return batch_in<Out>(bindings_.output); }
  Readable<Out> output_gradient() const { return batch_in<Out>(bindings_.output_gradient); }

  // By position in the layer's `parameters`. Backward adds to a parameter's gradient. These throw
  // if what is at that position has another role.
  FlatView<D, const T> parameter(std::size_t i) const {
    return at<const T>(pass_.parameters, i, Role::trained);
  }
  FlatView<D, T> gradient(std::size_t i) const {
    return at<T>(frozen(i) ? nullptr : pass_.gradients, i, Role::trained);
  }
  FlatView<D, T> buffer(std::size_t i) const { return at<T>(pass_.buffers, i, Role::buffer); }
  FlatView<D, std::int64_t> counter(std::size_t i) const {
    return at<std::int64_t>(pass_.buffers, i, Role::counter);
  }

  // The rest is for the built-in layers alone.
  Queue<D> queue() const { return *static_cast<const Queue<D>*>(pass_.queue); }
  Activation activation() const { return bindings_.activation; }
  bool rectified() const { return bindings_.rectified; }
  const T* other_gradient() const { return address<T>(bindings_.other_gradient); }
  const T* residual() const { return second(bindings_.inputs); }
  T* residual_gradient() const { return second(bindings_.input_gradients); }
  T* saved_scalars() const { return address<T>(bindings_.saved); }
  std::uint8_t* saved_bytes() const { return address<std::uint8_t>(bindings_.saved); }
  T* statistics() const { return address<T>(bindings_.statistics); }
  // Null unless the layer is being streamed. It is zeros after a reset.
  T* carried() const { return address<T>(bindings_.carried); }
  // What the layer's `prepare` wrote. It is null outside a Predictor.
  const T* prepared() const {
    if (pass_.prepared == nullptr) return nullptr;
    return reinterpret_cast<const T*>(pass_.prepared + bindings_.prepared);
  }
  double dropout_rate() const { return bindings_.dropout; }
  bool frozen(std::size_t i) const {
    return i < bindings_.slices.size() && bindings_.slices[i].frozen;
  }
  StatsAllReduce* all_reduce() const { return pass_.all_reduce; }
  Fault* fault() const { return pass_.faults; }

  // Has the model throw after the pass if a value is outside [low, high]. The layer's traits must
  // say that it `reports`.
  void report(Queue<D> on, FaultKind kind, const std::int64_t* values, Index per_sample,
              std::int64_t low, std::int64_t high) const {
    if (fault() == nullptr) fail("a layer that reports faults must say so in its traits");
    const FirstOutOfRange check{.kind = kind, .per_sample = per_sample, .low = low, .high = high};
    Reduction<D>::along(on, {.length = pass_.batch * per_sample}, check, fault() + 1, values);
    for_each_position(on, 1, KeepFirstFault{fault()});
  }

  RandomSource random() const {
    RandomSource source = pass_.random;
    source.layer = bindings_.layer;
    return source;
  }

 private:
  template <concepts::Element E>
  E* address(Slot slot) const {
    return static_cast<E*>(pass_.addresses[slot]);
  }

  T* second(const std::vector<Slot>& slots) const {
    return slots.size() > 1 ? address<T>(slots[1]) : nullptr;
  }

  template <Field F>
  Writable<F> batch_in(Slot slot) const {
    return {address<typename Typed<F, T>::Element>(slot), slot == no_slot ? 0 : pass_.batch};
  }

  template <concepts::ViewElement E>
  FlatView<D, E> at(auto* base, std::size_t i, Role role) const {
    const TensorSlice slice = bindings_.slice(i, role);
    if (base == nullptr || slice.size == 0) return {nullptr, 0};
    return {reinterpret_cast<E*>(base + slice.offset), slice.size};
  }

  const PassState& pass_;
  const OpBindings& bindings_;
};

// What a user's layer is given. Its members are public API, and docs/extending.md lists them.
template <concepts::Device D, ModelScalar T, Field Out, Field... In>
class UserContext : Context<D, T, Out, In...> {
  using Whole = Context<D, T, Out, In...>;

 public:
  using Device = D;
  using Scalar = T;

  explicit UserContext(const Call& call) : Whole(call) {}

  using Whole::batch_size;
  using Whole::training;

  using Whole::input;
  using Whole::input_gradient;
  using Whole::output;
  using Whole::output_gradient;

  using Whole::buffer;
  using Whole::counter;
  using Whole::gradient;
  using Whole::parameter;
};

}  // namespace lamina::inline LAMINA_ISA::detail
