// Defines the context through which a layer's `forward` and `backward` reach their tensors. Layers
// hold no state, so a `Context` joins two things that the model owns:
//
// - `OpBindings` says which buffers and parameters one operation uses. The planner, which orders a
//   network's operations and assigns their memory, fills it in ahead of time.
// - `PassState` holds the addresses and settings of the pass that is running.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <tuple>
#include <vector>

#include "lamina/core/device.hpp"
#include "lamina/layers/device_error.hpp"
#include "lamina/layers/layer.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A slot is the index of a buffer in a plan. Slot 0 means no buffer, and its address is null.
using Slot = std::size_t;
inline constexpr Slot no_slot = 0;

// Locates one of a layer's tensors in the model's flat array of parameters or of buffers. The
// offset is in bytes and the size is in elements. A tensor that an option switched off has size 0.
struct TensorSlice {
  std::size_t offset = 0;
  Index size = 0;
  Parameter::Role role = Parameter::Role::absent;
  // This is the tensor's index in the model's TensorDirectory.
  std::size_t entry = 0;
  bool frozen = false;
  // In the backward pass, this is true if the tensor is in `Plan::overwritten_gradients`.
  bool overwritten = false;
  // If a Predictor holds the tensor only as a PackedMatrix, this points to that.
  const void* packed = nullptr;
};

// These are the settings of one call of `scaled_dot_product_attention`.
struct AttentionCall {
  double scale = 1;
  bool causal = false;
  // A causal mask normally lines the first query up with the first key. With this setting, which a
  // Generator uses, it lines the last query up with the last key.
  bool queries_last = false;
  // This says that the mask has one row, which all the samples share.
  bool shares_mask = false;
};

// Holds the buffers and settings that the planner chose for one operation.
struct OpBindings {
  std::vector<Slot> inputs{};
  std::vector<Slot> input_gradients{};
  Slot output = no_slot;
  Slot output_gradient = no_slot;
  // A batch norm may get its output's gradient as two terms, which it adds. This is the second.
  Slot other_gradient = no_slot;
  // These hold what the forward pass leaves for the backward pass, per sample and per batch.
  Slot saved = no_slot;
  Slot statistics = no_slot;
  // If the layer has a dynamic extent, these are the extents of one sample of its output, and then
  // those of each input.
  std::vector<SymInt> extents{};
  // There is one slice for each entry of the layer's `parameters`.
  std::vector<TensorSlice> slices{};
  // The layer applies this fused activation to its output.
  Activation activation = Activation::none;
  // This is true for a max pool that also applies the derivative of the ReLU before it.
  bool rectified = false;
  // This keys the layer's random numbers. `OpNode::stream` explains it.
  std::uint32_t stream = 0;
  double dropout = 0;
  AttentionCall attention{};
  // This holds the state that a streamed layer keeps between calls.
  Slot carried = no_slot;
  // For a transpose or a sum that the planner inserted, these give the size of one sample.
  SymInt rows{};
  SymInt columns{};
  // This is the offset of the layer's prepared weights from `PassState::prepared`, in bytes.
  std::size_t prepared = 0;
  // For a user's layer, this is its path in the network, which is added to its errors.
  std::string path{};
  // For an operation of traced code, this is its KernelCall (trace/planning/kernel_call.hpp). For
  // an int8 convolution, it is its Geometry.
  std::shared_ptr<const void> kernel{};

  // Returns the slice of parameter i. Throws if there is none, or if it has another role.
  LAMINA_ONE_COPY const TensorSlice& slice(std::size_t i, Parameter::Role role) const {
    if (i >= slices.size() || (slices[i].size > 0 && slices[i].role != role)) {
      fail("the layer asked for parameter ", i, ", which it lacks or gave another role");
    }
    return slices[i];
  }
};

// An observer is called after each operation of a pass. The profiler uses one to time the
// operations, and distributed training to send gradients as soon as they are complete.
class OpObserver {
 public:
  OpObserver() = default;
  OpObserver(const OpObserver&) = delete;
  OpObserver& operator=(const OpObserver&) = delete;
  virtual ~OpObserver() = default;

  // Reports that this many operations have run, or have been queued on the device.
  virtual void passed(std::size_t operations) = 0;
};

// Holds what all the operations of one pass share.
struct PassState {
  Index batch = 0;
  // These are the values of the graph's symbols, if it has any.
  const Index* symbols = nullptr;
  // Traced code may give a layer several rows for each sample, and `batch` then counts the rows.
  // This is 0 if the rows do not belong to single samples, as those of a parameter do not.
  Index rows_per_sample = 1;
  bool training = false;
  // `Context::random` completes this key with the layer's stream.
  RandomSource random{};
  // This array has the address of each slot.
  void* const* addresses = nullptr;
  // These are the starts of the model's flat arrays, to which a TensorSlice's offset is added.
  const std::byte* parameters = nullptr;
  std::byte* gradients = nullptr;
  std::byte* buffers = nullptr;
  // This points to what the layers' `prepare` wrote for a Predictor, and is null in any other pass.
  const std::byte* prepared = nullptr;
  // This points to the `Queue<Device>` on which kernels run.
  const void* queue = nullptr;
  // This points to the record of a device-side error, or is null if no layer can report one.
  DeviceError* device_errors = nullptr;
  // Batch norms sum their statistics over the ranks through this, unless it is null.
  StatsAllReduce* all_reduce = nullptr;
  OpObserver* observer = nullptr;
  // This is true if `Plan::overwritten_gradients` are to be overwritten instead of added to.
  bool starts_gradients = false;

  Sizes sizes() const { return {batch, symbols}; }
};

// A Call is a context with its types erased. Every operation of a plan takes one, so that all can
// be called through the same type of function pointer.
struct Call {
  const PassState& pass;
  const OpBindings& bindings;
};

// Gives a built-in layer typed views of its tensors, on device `D` with scalar type `T`. `Out` and
// `In` describe one sample of the output and of each input: a shape, with or without an element
// type.
template <concepts::Device D, ModelScalar T, Field Out, Field... In>
class Context {
  using Role = Parameter::Role;
  template <Field F>
  using Writable = View<Batched<ShapeOf<F>>, D, typename Typed<F, T>::Element>;
  template <Field F>
  using Readable = View<Batched<ShapeOf<F>>, D, const typename Typed<F, T>::Element>;
  template <std::size_t I>
  using InputField = std::tuple_element_t<I, std::tuple<In...>>;

  // Returns where the extents of an input start in `OpBindings::extents`.
  static constexpr std::size_t first_extent(std::size_t input) {
    const std::array<int, sizeof...(In) + 1> ranks{ShapeOf<Out>::rank, ShapeOf<In>::rank...};
    std::size_t first = 0;
    for (std::size_t i = 0; i <= input; ++i) first += to_size(ranks[i]);
    return first;
  }

 public:
  using Device = D;
  using Scalar = T;

  explicit Context(const Call& call) : pass_(call.pass), bindings_(call.bindings) {}

  Index batch_size() const { return pass_.batch; }
  bool training() const { return pass_.training; }

  // These four return whole batches. The backward pass must overwrite an input's gradient, not add
  // to it. If nothing needs that gradient, its view has no rows and a null pointer.
  template <std::size_t I = 0>
  Readable<InputField<I>> input() const {
    return batch_view<InputField<I>, first_extent(I)>(bindings_.inputs[I]);
  }
  template <std::size_t I = 0>
  Writable<InputField<I>> input_gradient() const {
    return batch_view<InputField<I>, first_extent(I)>(bindings_.input_gradients[I]);
  }
  Writable<Out> output() const { return batch_view<Out>(bindings_.output); }
  Readable<Out> output_gradient() const { return batch_view<Out>(bindings_.output_gradient); }

  // These four take a position in the layer's `parameters`, and throw if the tensor there has
  // another role. The backward pass must add to a parameter's gradient. The view of an absent
  // tensor, or of a frozen parameter's gradient, is empty and has a null pointer.
  FlatView<D, const T> parameter(std::size_t i) const {
    return parameter_view<const T>(pass_.parameters, i, Role::trained);
  }
  FlatView<D, T> gradient(std::size_t i) const {
    return parameter_view<T>(frozen(i) ? nullptr : pass_.gradients, i, Role::trained);
  }
  FlatView<D, T> buffer(std::size_t i) const {
    return parameter_view<T>(pass_.buffers, i, Role::buffer);
  }
  FlatView<D, std::int64_t> counter(std::size_t i) const {
    return parameter_view<std::int64_t>(pass_.buffers, i, Role::counter);
  }

  // The remaining functions are for built-in layers only. Most return a member of OpBindings or
  // PassState, and are described there.
  Queue<D> queue() const { return *static_cast<const Queue<D>*>(pass_.queue); }
  bool overwrites_gradient(std::size_t i) const {
    return pass_.starts_gradients && bindings_.slices[i].overwritten;
  }
  Activation activation() const { return bindings_.activation; }
  bool rectified() const { return bindings_.rectified; }
  const T* other_gradient() const { return address<T>(bindings_.other_gradient); }
  // A batch norm with a fused sum gets the other term as a second input. These two return that
  // input and its gradient, or null.
  const T* residual() const { return second_address(bindings_.inputs); }
  T* residual_gradient() const { return second_address(bindings_.input_gradients); }
  T* saved_scalars() const { return address<T>(bindings_.saved); }
  std::uint8_t* saved_bytes() const { return address<std::uint8_t>(bindings_.saved); }
  T* statistics() const { return address<T>(bindings_.statistics); }
  // Returns the state that the layer keeps between the calls of a streaming Predictor, or null if
  // it is not being streamed. A reset fills the state with zeros.
  T* carried() const { return address<T>(bindings_.carried); }
  // Returns the weights that the layer's `prepare` wrote, or null outside a Predictor.
  const T* prepared() const {
    if (pass_.prepared == nullptr) return nullptr;
    return reinterpret_cast<const T*>(pass_.prepared + bindings_.prepared);
  }
  // Returns parameter i as a Predictor has packed it, or null. If it is not null, `parameter(i)`
  // must not be read.
  const auto* packed(std::size_t i) const {
    return static_cast<const PackedMatrix<T>*>(bindings_.slices[i].packed);
  }
  double dropout_rate() const { return bindings_.dropout; }
  const AttentionCall& attention() const { return bindings_.attention; }
  bool frozen(std::size_t i) const {
    return i < bindings_.slices.size() && bindings_.slices[i].frozen;
  }
  StatsAllReduce* all_reduce() const { return pass_.all_reduce; }
  DeviceError* device_error() const { return pass_.device_errors; }

  // Checks on the device that all `values` are from `low` to `high`, and otherwise makes the model
  // throw after the pass. There are `per_sample` values for each row. The layer's traits must
  // set `reports`.
  void report(Queue<D> device_queue, DeviceErrorKind kind, const std::int64_t* values,
              Index per_sample, std::int64_t low, std::int64_t high) const {
    if (device_error() == nullptr) fail("a layer that reports faults must say so in its traits");
    const Index rows = pass_.rows_per_sample > 0 ? pass_.rows_per_sample : pass_.batch;
    const FirstOutOfRange check{
        .kind = kind, .per_sample = rows * per_sample, .low = low, .high = high};
    report_out_of_range(device_queue, check, values, pass_.batch * per_sample, device_error());
  }

  RandomSource random() const {
    RandomSource source = pass_.random;
    source.layer = bindings_.stream;
    return source;
  }

 private:
  template <concepts::Element E>
  E* address(Slot slot) const {
    return static_cast<E*>(pass_.addresses[slot]);
  }

  T* second_address(const std::vector<Slot>& slots) const {
    return slots.size() > 1 ? address<T>(slots[1]) : nullptr;
  }

  template <Field F, std::size_t FirstExtent = 0>
  Writable<F> batch_view(Slot slot) const {
    auto* const data = address<typename Typed<F, T>::Element>(slot);
    const Index rows = slot == no_slot ? 0 : pass_.batch;
    if constexpr (ShapeOf<F>::is_dynamic) {
      ExtentsOf<Batched<ShapeOf<F>>> extents{rows};
      for (std::size_t axis = 1; axis < extents.size(); ++axis) {
        extents[axis] = bindings_.extents[FirstExtent + axis - 1].at(pass_.sizes());
      }
      return {data, extents};
    } else {
      return {data, rows};
    }
  }

  template <concepts::ViewElement E>
  FlatView<D, E> parameter_view(auto* base, std::size_t i, Role role) const {
    const TensorSlice& slice = bindings_.slice(i, role);
    if (base == nullptr || slice.size == 0) return {nullptr, 0};
    return {reinterpret_cast<E*>(base + slice.offset), slice.size};
  }

  const PassState& pass_;
  const OpBindings& bindings_;
};

// A user's layer gets this restricted context. Its members are public API, and docs/extending.md
// lists them. The type itself is in `detail`, so that its template arguments may change.
template <concepts::Device D, ModelScalar T, Field Out, Field... In>
class UserContext : Context<D, T, Out, In...> {
  using Full = Context<D, T, Out, In...>;

 public:
  using Device = D;
  using Scalar = T;

  explicit UserContext(const Call& call) : Full(call) {}

  using Full::batch_size;
  using Full::training;

  using Full::input;
  using Full::input_gradient;
  using Full::output;
  using Full::output_gradient;

  using Full::buffer;
  using Full::counter;
  using Full::gradient;
  using Full::parameter;
};

}  // namespace lamina::inline LAMINA_ISA::detail
