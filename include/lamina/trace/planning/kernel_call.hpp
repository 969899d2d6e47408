// A KernelCall is one operation of traced code in a plan: a kernel of backend/strided.hpp, with the
// places of its operands. Running it only turns those places into addresses for the present batch.
//
// This is the only part of trace/ that is compiled for each device and scalar type. The rest
// reaches it through a TraceBackend.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "lamina/backend/strided_kernels.hpp"
#include "lamina/core/storage.hpp"
#include "lamina/plan/op_graph.hpp"
#include "lamina/trace/planning/place.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

struct KernelCall {
  Primitive primitive = Primitive::element;
  Attributes with{};
  // This is the public function that the result belongs to.
  const char* function = "";
  // The kernel loops over these extents. For a GEMM they are those of the stack, and each place has
  // the strides of the rows and the columns after those of the stack.
  Extents loop{};
  std::vector<Place> inputs{};
  Place output{};
  // These are the AxisSlices of a kernel that works along an axis, or a GEMM's M, K and N. Random
  // numbers and checks have `outer` samples of `length` elements. A convolution has `outer` input
  // images of `length` by `inner` pixels.
  SymInt outer = 1;
  SymInt length = 1;
  SymInt inner = 1;
  // This makes a GEMM add to its output.
  bool accumulate = false;
  ElementProgram program{};
  // This estimates the floating-point operations, for the profile.
  SymInt flops{};
};

inline const KernelCall& kernel_of(const OpBindings& bindings) {
  return *static_cast<const KernelCall*>(bindings.kernel.get());
}

// Fills in `array` with a place as it is in the running pass. Positions get a null address.
LAMINA_ONE_COPY inline void locate(const Place& place, const PassState& pass, StridedArray& array) {
  const void* data = place.address;
  if (place.base == Base::slot) data = pass.addresses[place.index];
  if (place.base == Base::parameters) data = pass.parameters + place.index;
  if (place.base == Base::gradients) data = pass.gradients + place.index;
  if (place.base == Base::buffers) data = pass.buffers + place.index;
  array.data = const_cast<void*>(data);
  array.type = place.type;
  array.offset = place.offset.at(pass.sizes());
  for (int axis = 0; axis < place.strides.rank; ++axis) {
    array.strides[to_size(axis)] = place.strides[axis].at(pass.sizes());
  }
}

// Holds the operands of a KernelCall as they are in the running pass.
struct LocatedCall {
  LAMINA_ONE_COPY explicit LocatedCall(const Call& call)
      : kernel(kernel_of(call.bindings)),
        slices{kernel.outer.at(call.pass.sizes()), kernel.length.at(call.pass.sizes()),
               kernel.inner.at(call.pass.sizes())} {
    loop.rank = kernel.loop.rank;
    for (int axis = 0; axis < loop.rank; ++axis) {
      loop.extents[to_size(axis)] = kernel.loop[axis].at(call.pass.sizes());
    }
    for (std::size_t i = 0; i < kernel.inputs.size(); ++i) {
      locate(kernel.inputs[i], call.pass, inputs[i]);
    }
    locate(kernel.output, call.pass, output);
  }

  Expression expression() const {
    return {&kernel.program, loop, {inputs.data(), kernel.inputs.size()}};
  }

  const KernelCall& kernel;
  AxisSlices slices;
  LoopNest loop;
  std::array<StridedArray, max_formula_inputs> inputs;
  StridedArray output;
};

template <class E = void>
E* first_element(const StridedArray& array) {
  const auto width = static_cast<Index>(size_of(array.type));
  void* const first = static_cast<std::byte*>(array.data) + array.offset * width;
  return static_cast<E*>(first);
}

// A TraceBackend has what traced code needs from a device and a scalar type.
struct TraceBackend {
  DType scalar;
  OpFunction run;
  WorkspaceFunction workspace;
  // Copies bytes from the host to new memory on the device, and returns the owner of that memory.
  std::shared_ptr<const void> (*store)(const void* bytes, std::size_t count);
};

template <concepts::Device D, concepts::Scalar T>
struct TraceKernels {
  static void run(const Call& call);
  static std::size_t workspace(const Call& call);
  static std::shared_ptr<const void> store(const void* bytes, std::size_t count);

  static constexpr TraceBackend backend{dtype_of<T>, run, workspace, store};

 private:
  using Kernels = StridedKernels<D, T>;

  static void multiply(Queue<D> queue, const LocatedCall& at) {
    const auto [m, k, n] = at.slices;
    const std::size_t row = to_size(at.loop.rank);
    const StridedArray& a = at.inputs[0];
    const StridedArray& b = at.inputs[1];
    const StridedArray& c = at.output;
    Kernels::gemm(queue,
                  StackedGemm<T>{at.loop,
                                 {first_element<T>(a), m, k, a.strides[row], a.strides[row + 1]},
                                 {first_element<T>(b), k, n, b.strides[row], b.strides[row + 1]},
                                 {first_element<T>(c), m, n, c.strides[row], c.strides[row + 1]},
                                 a.strides,
                                 b.strides,
                                 c.strides,
                                 at.kernel.accumulate});
  }

  static void check_range(Queue<D> queue, const LocatedCall& at, const PassState& pass) {
    const FirstOutOfRange check{.kind = DeviceErrorKind::index,
                                .per_sample = at.slices.length,
                                .low = 0,
                                .high = at.kernel.with.start.at(pass.sizes()) - 1,
                                .function = FunctionName{at.kernel.function}};
    report_out_of_range(queue, check, first_element<std::int64_t>(at.inputs[0]),
                        at.slices.outer * at.slices.length, pass.device_errors);
  }

  // A value with no batch axis gets the same numbers in every part of a split batch.
  static void draw(Queue<D> queue, const LocatedCall& at, RandomSource source) {
    source.layer = static_cast<std::uint32_t>(at.kernel.with.number);
    if (!at.kernel.outer.has_batch()) source.first_sample = 0;
    Kernels::draw(queue, at.kernel.with.law, source, at.slices.outer, at.slices.length,
                  first_element<T>(at.output));
  }
};

// These are defined outside their class, so that lamina::precompiled can supply them.

template <concepts::Device D, concepts::Scalar T>
void TraceKernels<D, T>::run(const Call& call) {
  const auto queue = *static_cast<const Queue<D>*>(call.pass.queue);
  const LocatedCall at{call};
  const Attributes& with = at.kernel.with;
  const StridedArray& x = at.inputs[0];
  const StridedArray& y = at.output;
  switch (at.kernel.primitive) {
    case Primitive::element:
      return Kernels::map(queue, at.expression(), y);
    case Primitive::reduce:
      return Kernels::reduce(queue, at.expression(), with.reduction, at.slices, first_element(y));
    case Primitive::matmul:
      return multiply(queue, at);
    case Primitive::cumsum:
      return Kernels::cumsum(queue, at.slices, y.type, first_element(x), first_element(y));
    case Primitive::softmax:
      return Softmaxes<D, T>::forward(queue, at.slices, first_element<T>(x), first_element<T>(y));
    case Primitive::log_softmax:
      return Softmaxes<D, T>::log_forward(queue, at.slices, first_element<T>(x),
                                          first_element<T>(y));
    case Primitive::gather:
      return Kernels::gather(queue, {at.loop, with.axis, at.slices.length, x, at.inputs[1], y});
    case Primitive::scatter_add:
      return Kernels::scatter_add(queue,
                                  {at.loop, with.axis, at.slices.length, y, at.inputs[1], x});
    case Primitive::check_range:
      return check_range(queue, at, call.pass);
    case Primitive::random:
      return draw(queue, at, call.pass.random);
    default:
      return static_cast<const ErasedConvolution*>(with.address)
          ->run(&queue, with.product, at.slices.outer, {at.slices.length, at.slices.inner},
                first_element(x), first_element(at.inputs[1]), first_element(y));
  }
}

template <concepts::Device D, concepts::Scalar T>
std::size_t TraceKernels<D, T>::workspace(const Call& call) {
  const KernelCall& kernel = kernel_of(call.bindings);
  if (kernel.primitive != Primitive::convolution) {
    return Kernels::workspace(*static_cast<const Queue<D>*>(call.pass.queue));
  }
  const Sizes sizes = call.pass.sizes();
  return static_cast<const ErasedConvolution*>(kernel.with.address)
      ->workspace(call.pass.queue, kernel.outer.at(sizes),
                  {kernel.length.at(sizes), kernel.inner.at(sizes)});
}

template <concepts::Device D, concepts::Scalar T>
std::shared_ptr<const void> TraceKernels<D, T>::store(const void* bytes, std::size_t count) {
  const auto storage = std::make_shared<Storage<D>>(count);
  transfer<D, Cpu>(storage->data(), bytes, count);
  return {storage, storage->data()};
}

}  // namespace lamina::inline LAMINA_ISA::detail::trace
