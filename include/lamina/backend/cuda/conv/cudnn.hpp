// Provides a thin wrapper around cuDNN's three passes of a convolution: forward, backward data and
// backward filter. It fills in the descriptors, chooses a deterministic algorithm and runs it. If
// cuDNN does not support a case, `run` returns false, and cudnn_convolution.hpp falls back to
// Lamina's kernels.
#pragma once

#include <cudnn.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>

#include "lamina/backend/cuda/memory.hpp"
#include "lamina/backend/geometry.hpp"
#include "lamina/core/element.hpp"

static_assert(CUDNN_MAJOR >= 9, "LAMINA_WITH_CUDNN needs cuDNN 9 or later");

namespace lamina::inline LAMINA_ISA::detail::cuda::dnn {

inline void check(cudnnStatus_t status, std::string_view call) {
  if (status != CUDNN_STATUS_SUCCESS) fail(call, " failed: ", cudnnGetErrorString(status));
}

// Returns whether the status means that cuDNN cannot work with this driver, runtime or GPU, or
// lacks one of its libraries. Most of these are in the NOT_SUPPORTED category, so they have to be
// told apart from a convolution that is merely unsupported.
inline bool is_fatal(cudnnStatus_t status) {
  return status == CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER ||
         status == CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDART ||
         status == CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH ||
         status == CUDNN_STATUS_NOT_SUPPORTED_RUNTIME_PREREQUISITE_MISSING ||
         status == CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE ||
         status == CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH ||
         status == CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED;
}

// Returns true on success and false if cuDNN does not support this convolution. Any other failure
// throws.
inline bool accepted(cudnnStatus_t status, std::string_view call) {
  const bool unsupported = CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED;
  if (unsupported && !is_fatal(status)) return false;
  check(status, call);
  return true;
}

// Everything on which the choice of algorithm depends. All the extents must fit in an int.
struct Problem {
  Geometry g;
  Index samples;
  cudnnDataType_t type;
  cudnnMathType_t math;
  std::size_t max_workspace_bytes;

  using Key = std::array<Index, 17>;
  Key key() const {
    return {samples,
            g.y.in,
            g.y.kernel,
            g.y.stride,
            g.y.padding,
            g.y.dilation,
            g.x.in,
            g.x.kernel,
            g.x.stride,
            g.x.padding,
            g.x.dilation,
            g.in_channels,
            g.out_channels,
            g.groups,
            type,
            math,
            static_cast<Index>(max_workspace_bytes)};
  }
};

// The cuDNN handle, and a set of descriptors that every call overwrites. It may be used only while
// holding a `RuntimeLock`.
struct Context {
  cudnnHandle_t handle = nullptr;
  cudnnTensorDescriptor_t x = nullptr;
  cudnnTensorDescriptor_t y = nullptr;
  cudnnFilterDescriptor_t filter = nullptr;
  cudnnConvolutionDescriptor_t convolution = nullptr;

  // Returns the one context, with its descriptors set for `problem`. The context is never
  // destroyed, so that a model can outlive main().
  static const Context& describing(const RuntimeLock& runtime, const Problem& problem) {
    static Context context;
    if (context.convolution == nullptr) context.start();
    check(cudnnSetStream(context.handle, runtime->stream), "cudnnSetStream");
    context.describe(problem);
    return context;
  }

 private:
  // Creates the handle and the descriptors. If it throws, a later call continues from where it
  // stopped.
  void start() {
    create(cudnnCreate, handle, "cudnnCreate");
    create(cudnnCreateTensorDescriptor, x, "cudnnCreateTensorDescriptor");
    create(cudnnCreateTensorDescriptor, y, "cudnnCreateTensorDescriptor");
    create(cudnnCreateFilterDescriptor, filter, "cudnnCreateFilterDescriptor");
    create(cudnnCreateConvolutionDescriptor, convolution, "cudnnCreateConvolutionDescriptor");
  }

  template <class Object>
  static void create(cudnnStatus_t (*make)(Object**), Object*& object, std::string_view call) {
    if (object != nullptr) return;
    Object* made = nullptr;
    check(make(&made), call);
    object = made;
  }

  void describe(const Problem& p) const {
    const auto n = [](Index extent) { return static_cast<int>(extent); };
    const Geometry& g = p.g;
    check(cudnnSetTensor4dDescriptor(x, CUDNN_TENSOR_NHWC, p.type, n(p.samples), n(g.in_channels),
                                     n(g.y.in), n(g.x.in)),
          "cudnnSetTensor4dDescriptor");
    check(cudnnSetTensor4dDescriptor(y, CUDNN_TENSOR_NHWC, p.type, n(p.samples), n(g.out_channels),
                                     n(g.y.out()), n(g.x.out())),
          "cudnnSetTensor4dDescriptor");
    check(cudnnSetFilter4dDescriptor(filter, p.type, CUDNN_TENSOR_NHWC, n(g.out_channels),
                                     n(g.group_inputs()), n(g.y.kernel), n(g.x.kernel)),
          "cudnnSetFilter4dDescriptor");
    check(cudnnSetConvolution2dDescriptor(convolution, n(g.y.padding), n(g.x.padding),
                                          n(g.y.stride), n(g.x.stride), n(g.y.dilation),
                                          n(g.x.dilation), CUDNN_CROSS_CORRELATION, p.type),
          "cudnnSetConvolution2dDescriptor");
    check(cudnnSetConvolutionGroupCount(convolution, n(g.groups)), "cudnnSetConvolutionGroupCount");
    check(cudnnSetConvolutionMathType(convolution, p.math), "cudnnSetConvolutionMathType");
  }
};

// `Forward`, `BackwardData` and `BackwardFilter` give the three passes a common interface.
// `operands` returns the descriptors of a pass's two inputs and its output.
//
// `is_allowed` accepts only algorithms that add up the products directly, in a fixed order.
// Winograd and FFT algorithms have larger rounding errors, and spread a NaN to outputs that do not
// depend on it.
struct Forward {
  using Performance = cudnnConvolutionFwdAlgoPerf_t;
  static constexpr std::string_view name = "cudnnConvolutionForward";
  static constexpr auto rank_algorithms = cudnnGetConvolutionForwardAlgorithm_v7;
  static constexpr auto workspace_size = cudnnGetConvolutionForwardWorkspaceSize;
  static constexpr auto run = cudnnConvolutionForward;

  static auto operands(const Context& c) { return std::tuple{c.x, c.filter, c.y}; }
  static bool is_allowed(cudnnConvolutionFwdAlgo_t id) {
    return id <= CUDNN_CONVOLUTION_FWD_ALGO_GEMM;
  }
};

struct BackwardData {
  using Performance = cudnnConvolutionBwdDataAlgoPerf_t;
  static constexpr std::string_view name = "cudnnConvolutionBackwardData";
  static constexpr auto rank_algorithms = cudnnGetConvolutionBackwardDataAlgorithm_v7;
  static constexpr auto workspace_size = cudnnGetConvolutionBackwardDataWorkspaceSize;
  static constexpr auto run = cudnnConvolutionBackwardData;

  static auto operands(const Context& c) { return std::tuple{c.filter, c.y, c.x}; }
  static bool is_allowed(cudnnConvolutionBwdDataAlgo_t id) {
    return id == CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;
  }
};

struct BackwardFilter {
  using Performance = cudnnConvolutionBwdFilterAlgoPerf_t;
  static constexpr std::string_view name = "cudnnConvolutionBackwardFilter";
  static constexpr auto rank_algorithms = cudnnGetConvolutionBackwardFilterAlgorithm_v7;
  static constexpr auto workspace_size = cudnnGetConvolutionBackwardFilterWorkspaceSize;
  static constexpr auto run = cudnnConvolutionBackwardFilter;

  static auto operands(const Context& c) { return std::tuple{c.x, c.y, c.filter}; }
  static bool is_allowed(cudnnConvolutionBwdFilterAlgo_t id) {
    return id == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1;
  }
};

template <class Pass>
struct Algorithm {
  decltype(Pass::Performance::algo) id;
  std::size_t bytes;
};

// Returns the allowed algorithm that cuDNN's heuristics rank highest among those that fit in the
// workspace, if there is one. Nothing is benchmarked, so every run makes the same choice.
template <class Pass>
std::optional<Algorithm<Pass>> choose(const Context& c, std::size_t max_workspace_bytes) {
  const auto [a, b, out] = Pass::operands(c);
  const std::string call = text("choosing an algorithm for ", Pass::name);
  // Each algorithm may be listed twice, with and without tensor cores.
  constexpr int max_entries = 16;
  std::array<typename Pass::Performance, max_entries> ranking{};
  int count = 0;
  if (!accepted(Pass::rank_algorithms(c.handle, a, b, c.convolution, out, max_entries, &count,
                                      ranking.data()),
                call))
    return std::nullopt;

  // One algorithm may need a library that the others do not, so its fatal status is reported only
  // if no algorithm works.
  cudnnStatus_t fatal = CUDNN_STATUS_SUCCESS;
  for (const auto& entry : std::span{ranking}.first(to_size(count))) {
    if (Pass::is_allowed(entry.algo) && is_fatal(entry.status)) fatal = entry.status;
    const bool usable =
        entry.status == CUDNN_STATUS_SUCCESS && entry.determinism == CUDNN_DETERMINISTIC;
    if (!usable || !Pass::is_allowed(entry.algo)) continue;
    // The entry's own workspace size may be for a less precise math type than the one in use, so
    // the size is queried again.
    std::size_t bytes = 0;
    const auto status =
        Pass::workspace_size(c.handle, a, b, c.convolution, out, entry.algo, &bytes);
    if (accepted(status, call) && bytes <= max_workspace_bytes)
      return Algorithm<Pass>{entry.algo, bytes};
  }
  check(fatal, call);
  return std::nullopt;
}

// Dynamic sizes make new problems without end, so a pass's cache is emptied when it has this many.
inline constexpr std::size_t most_cached_choices = 4096;

// Returns the algorithm for a problem. The choice is cached, so cuDNN is asked only the first time.
template <class Pass>
std::optional<Algorithm<Pass>> algorithm_for(const Problem& problem) {
  const RuntimeLock runtime;
  static auto* const choices = new std::map<Problem::Key, std::optional<Algorithm<Pass>>>;
  if (const auto known = choices->find(problem.key()); known != choices->end())
    return known->second;
  const auto chosen =
      choose<Pass>(Context::describing(runtime, problem), problem.max_workspace_bytes);
  if (choices->size() >= most_cached_choices) choices->clear();
  choices->emplace(problem.key(), chosen);
  return chosen;
}

// cuDNN's vectorised kernels need this alignment, which a view that starts in the middle of a batch
// may not have.
inline constexpr std::size_t operand_alignment = 16;

// Counts how often cuDNN has launched a pass or captured it in a graph. Lamina's own kernels give
// the same results, so the tests need this to tell which ran. It changes only under a
// `RuntimeLock`.
template <class Pass>
inline std::size_t times_started = 0;

// Runs a pass and overwrites `out`, or returns false if cuDNN cannot do it. An algorithm uses the
// runtime's cuBLAS workspace if that is large enough, and otherwise `workspace`.
template <class Pass, concepts::Scalar T>
bool run(const Problem& problem, const T* a, const T* b, T* out, std::byte* workspace) {
  for (const T* operand : std::array<const T*, 3>{a, b, out}) {
    if (reinterpret_cast<std::uintptr_t>(operand) % operand_alignment != 0) return false;
  }
  const RuntimeLock runtime;
  const auto algorithm = algorithm_for<Pass>(problem);
  if (!algorithm) return false;
  if (algorithm->bytes <= blas_workspace_bytes) workspace = runtime->blas_workspace();

  const Context& c = Context::describing(runtime, problem);
  const auto [a_shape, b_shape, out_shape] = Pass::operands(c);
  const T one = 1;
  const T zero = 0;
  const auto status = Pass::run(c.handle, &one, a_shape, a, b_shape, b, c.convolution,
                                algorithm->id, workspace, algorithm->bytes, &zero, out_shape, out);
  if (!accepted(status, Pass::name)) return false;
  ++times_started<Pass>;
  return true;
}

}  // namespace lamina::inline LAMINA_ISA::detail::cuda::dnn
