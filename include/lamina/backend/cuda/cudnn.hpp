// cuDNN's three passes of a convolution: how each is described, chosen and started.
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

// Whether cuDNN cannot work with this driver, runtime or GPU, or lacks one of its libraries. Most
// of these statuses are in the same category as those of a convolution that it does not support.
inline bool is_fatal(cudnnStatus_t status) {
  return status == CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER ||
         status == CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDART ||
         status == CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH ||
         status == CUDNN_STATUS_NOT_SUPPORTED_RUNTIME_PREREQUISITE_MISSING ||
         status == CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE ||
         status == CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH ||
         status == CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED;
}

// False if cuDNN declines this convolution. Any other failure throws.
inline bool accepted(cudnnStatus_t status, std::string_view call) {
  const bool unsupported = CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED;
  if (unsupported && !is_fatal(status)) return false;
  check(status, call);
  return true;
}

// A convolution of some samples, whose extents all fit in an int.
struct Problem {
  Geometry g;
  Index samples;
  cudnnDataType_t type;
  cudnnMathType_t math;
  std::size_t most_bytes;  // of workspace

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
            static_cast<Index>(most_bytes)};
  }
};

// The one handle, and descriptors that each call fills in anew. It is used only during a
// RuntimeLock.
struct Context {
  cudnnHandle_t handle = nullptr;
  cudnnTensorDescriptor_t x = nullptr;
  cudnnTensorDescriptor_t y = nullptr;
  cudnnFilterDescriptor_t filter = nullptr;
  cudnnConvolutionDescriptor_t convolution = nullptr;

  // Like the Runtime, it is never destroyed.
  static const Context& describing(const RuntimeLock& turn, const Problem& problem) {
    static Context context;
    if (context.convolution == nullptr) context.start();
    check(cudnnSetStream(context.handle, turn->stream), "cudnnSetStream");
    context.describe(problem);
    return context;
  }

 private:
  // After a failure, another call goes on from where this one stopped.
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

// Each pass has two inputs and an output, whose descriptors are its `operands`. An algorithm is
// `plain` if it adds up the products themselves, in a fixed order. Those that go through Winograd's
// or Fourier's transform round more, and spread a NaN to outputs that do not depend on it.
struct Forward {
  using Ranked = cudnnConvolutionFwdAlgoPerf_t;
  static constexpr std::string_view name = "cudnnConvolutionForward";
  static constexpr auto rank = cudnnGetConvolutionForwardAlgorithm_v7;
  static constexpr auto measure = cudnnGetConvolutionForwardWorkspaceSize;
  static constexpr auto run = cudnnConvolutionForward;

  static auto operands(const Context& c) { return std::tuple{c.x, c.filter, c.y}; }
  static bool plain(cudnnConvolutionFwdAlgo_t id) { return id <= CUDNN_CONVOLUTION_FWD_ALGO_GEMM; }
};

struct BackwardData {
  using Ranked = cudnnConvolutionBwdDataAlgoPerf_t;
  static constexpr std::string_view name = "cudnnConvolutionBackwardData";
  static constexpr auto rank = cudnnGetConvolutionBackwardDataAlgorithm_v7;
  static constexpr auto measure = cudnnGetConvolutionBackwardDataWorkspaceSize;
  static constexpr auto run = cudnnConvolutionBackwardData;

  static auto operands(const Context& c) { return std::tuple{c.filter, c.y, c.x}; }
  static bool plain(cudnnConvolutionBwdDataAlgo_t id) {
    return id == CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;
  }
};

struct BackwardFilter {
  using Ranked = cudnnConvolutionBwdFilterAlgoPerf_t;
  static constexpr std::string_view name = "cudnnConvolutionBackwardFilter";
  static constexpr auto rank = cudnnGetConvolutionBackwardFilterAlgorithm_v7;
  static constexpr auto measure = cudnnGetConvolutionBackwardFilterWorkspaceSize;
  static constexpr auto run = cudnnConvolutionBackwardFilter;

  static auto operands(const Context& c) { return std::tuple{c.x, c.y, c.filter}; }
  static bool plain(cudnnConvolutionBwdFilterAlgo_t id) {
    return id == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1;
  }
};

template <class Pass>
struct Algorithm {
  decltype(Pass::Ranked::algo) id;
  std::size_t bytes;
};

// The heuristics' favourite among the plain algorithms that fit. Nothing is timed, so every run
// chooses the same one.
template <class Pass>
std::optional<Algorithm<Pass>> choose(const Context& c, std::size_t most_bytes) {
  const auto [a, b, out] = Pass::operands(c);
  const std::string call = text("choosing an algorithm for ", Pass::name);
  constexpr int most = 16;  // each algorithm may be listed with and without tensor cores
  std::array<typename Pass::Ranked, most> ranking{};
  int count = 0;
  if (!accepted(Pass::rank(c.handle, a, b, c.convolution, out, most, &count, ranking.data()), call))
    return std::nullopt;

  // One algorithm may need what the others do not, so its fatal status counts only if none works.
  cudnnStatus_t fatal = CUDNN_STATUS_SUCCESS;
  for (const auto& entry : std::span{ranking}.first(to_size(count))) {
    if (Pass::plain(entry.algo) && is_fatal(entry.status)) fatal = entry.status;
    const bool usable =
        entry.status == CUDNN_STATUS_SUCCESS && entry.determinism == CUDNN_DETERMINISTIC;
    if (!usable || !Pass::plain(entry.algo)) continue;
    // The entry's own size may be for another math type, which would round more than we allow.
    std::size_t bytes = 0;
    const auto status = Pass::measure(c.handle, a, b, c.convolution, out, entry.algo, &bytes);
    if (accepted(status, call) && bytes <= most_bytes) return Algorithm<Pass>{entry.algo, bytes};
  }
  check(fatal, call);
  return std::nullopt;
}

// Asks cuDNN only the first time.
template <class Pass>
std::optional<Algorithm<Pass>> algorithm_for(const Problem& problem) {
  const RuntimeLock turn;
  static auto* const choices = new std::map<Problem::Key, std::optional<Algorithm<Pass>>>;
  if (const auto known = choices->find(problem.key()); known != choices->end())
    return known->second;
  const auto chosen = choose<Pass>(Context::describing(turn, problem), problem.most_bytes);
  choices->emplace(problem.key(), chosen);
  return chosen;
}

// What cuDNN's vectorised kernels need, and a view of some samples may lack.
inline constexpr std::size_t operand_alignment = 16;

// How often cuDNN has started a pass, or recorded it in a graph. Our own kernels give the same
// results, so only this tells the tests which of the two ran. It changes only during a RuntimeLock.
template <class Pass>
inline std::size_t times_started = 0;

// Overwrites `out`, or returns false if cuDNN cannot. An algorithm that fits in the workspace of
// cuBLAS borrows it, and a larger one uses `room`.
template <class Pass, concepts::Scalar T>
bool run(const Problem& problem, const T* a, const T* b, T* out, std::byte* room) {
  for (const T* operand : std::array<const T*, 3>{a, b, out}) {
    if (reinterpret_cast<std::uintptr_t>(operand) % operand_alignment != 0) return false;
  }
  const RuntimeLock turn;
  const auto algorithm = algorithm_for<Pass>(problem);
  if (!algorithm) return false;
  if (algorithm->bytes <= blas_workspace_bytes) room = turn->blas_workspace();

  const Context& c = Context::describing(turn, problem);
  const auto [a_shape, b_shape, out_shape] = Pass::operands(c);
  const T one = 1;
  const T zero = 0;
  const auto status = Pass::run(c.handle, &one, a_shape, a, b_shape, b, c.convolution,
                                algorithm->id, room, algorithm->bytes, &zero, out_shape, out);
  if (!accepted(status, Pass::name)) return false;
  ++times_started<Pass>;
  return true;
}

}  // namespace lamina::inline LAMINA_ISA::detail::cuda::dnn
