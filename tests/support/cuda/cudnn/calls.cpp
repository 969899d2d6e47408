// cuDNN: its handle, its heuristics, and the rules of the three passes of a convolution.
#include <cudnn.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "support/cuda/cudnn/problem.hpp"
#include "support/cuda/memory.hpp"
#include "support/cuda/streams.hpp"

using emulator::Counters;
using namespace emulator::cudnn;
using namespace emulator::detail;

namespace {

struct Context {
  int device;
  cudaStream_t stream = nullptr;
};

using Contexts = Handles<cudnnHandle_t, Context>;

struct Algorithm {
  int id;
  bool deterministic = true;
  bool implemented = true;
};

/// From the fastest down.
std::span<const Algorithm> algorithms(Pass pass) {
  static constexpr Algorithm for_output[]{{3, true, false}, {6}, {7}, {4}, {5}, {1}, {2}, {0}};
  static constexpr Algorithm for_data[]{{0, false}, {4}, {5}, {2}, {3}, {1}};
  static constexpr Algorithm for_filter[]{
      {4, true, false}, {0, false}, {3, false}, {5}, {2}, {6}, {1}};
  if (pass == forward) return for_output;
  if (pass == backward_data) return for_data;
  return for_filter;
}

cudnnStatus_t workspace_of(Pass pass, int id, std::size_t& bytes) {
  const auto all = algorithms(pass);
  const auto found = std::ranges::find(all, id, &Algorithm::id);
  if (found == all.end()) return CUDNN_STATUS_BAD_PARAM;
  if (!found->implemented) return CUDNN_STATUS_NOT_SUPPORTED;
  if (const cudnnStatus_t status = passes()[pass].entries) return status;
  bytes = pass == forward && id == 0 ? 0 : passes()[pass].workspace_bytes;
  return CUDNN_STATUS_SUCCESS;
}

/// One call about a convolution.
struct Call {
  const char* function;
  Pass pass;
  cudnnHandle_t handle;
  Descriptors descriptors;

  template <class Body>
  cudnnStatus_t make(Body body) const {
    const auto guard = lock();
    if (enter(function) != cudaSuccess) return CUDNN_STATUS_EXECUTION_FAILED;
    const Context* context = global<Contexts>().find(handle);
    if (context == nullptr) return CUDNN_STATUS_BAD_PARAM;
    if (context->device != current_device())
      fault("%s: the handle belongs to device %d", function, context->device);
    Problem problem;
    const cudnnStatus_t status = read(descriptors, problem);
    return status == CUDNN_STATUS_SUCCESS ? body(*context, problem) : status;
  }

  template <class Ranked>
  cudnnStatus_t rank(int most, int* count, Ranked* ranking) const {
    return make([&](const Context&, const Problem&) {
      if (most < 1 || count == nullptr || ranking == nullptr) return CUDNN_STATUS_BAD_PARAM;
      ++passes()[pass].rankings;
      if (const cudnnStatus_t status = passes()[pass].ranking) return status;
      *count = 0;
      for (const Algorithm& algorithm : algorithms(pass)) {
        if (*count == most) break;
        Ranked& entry = ranking[(*count)++] = {};
        std::size_t unreported = 0;
        entry.algo = static_cast<decltype(entry.algo)>(algorithm.id);
        entry.status = workspace_of(pass, algorithm.id, unreported);
        entry.determinism = algorithm.deterministic ? CUDNN_DETERMINISTIC : CUDNN_NON_DETERMINISTIC;
        entry.mathType = CUDNN_TENSOR_OP_MATH;
      }
      return CUDNN_STATUS_SUCCESS;
    });
  }

  cudnnStatus_t measure(int algorithm, std::size_t* bytes) const {
    return make([&](const Context&, const Problem&) {
      if (const cudnnStatus_t status = passes()[pass].measuring) return status;
      return bytes == nullptr ? CUDNN_STATUS_BAD_PARAM : workspace_of(pass, algorithm, *bytes);
    });
  }

  cudnnStatus_t run(int algorithm, const void* alpha, const void* a, const void* b, void* room,
                    std::size_t room_bytes, const void* beta, void* out) const {
    return make([&](const Context& context, const Problem& problem) {
      std::size_t needed = 0;
      if (const cudnnStatus_t status = workspace_of(pass, algorithm, needed)) return status;
      if (!alpha || !a || !b || !beta || !out || room_bytes < needed || (needed > 0 && !room))
        return CUDNN_STATUS_BAD_PARAM;
      if (const cudnnStatus_t status = passes()[pass].running) return status;

      const Operands operands{a, b, out, scalar(alpha, problem), scalar(beta, problem)};
      const auto sizes = problem.sizes(pass);
      const std::size_t element = problem.element_bytes();
      const Blocks blocks{{{"the first input", a, sizes[0] * element},
                           {"the second input", b, sizes[1] * element},
                           {"the output", out, sizes[2] * element},
                           {"the workspace", room, room_bytes}}};
      check_memory(blocks);
      const auto work = [pass = pass, problem, operands, blocks, room, room_bytes] {
        for (const Block& block : blocks)
          if (block.bytes > 0) reach(block.data, block.bytes);
        if (room_bytes > 0) std::memset(room, poison, room_bytes);
        convolve(pass, problem, operands);
      };
      Stream* stream = find_stream(context.stream);
      if (stream == nullptr ||
          submit(*stream, Work::from(work), &Counters::launches) != cudaSuccess)
        return CUDNN_STATUS_EXECUTION_FAILED;
      ++passes()[pass].calls;
      passes()[pass].last_algorithm = algorithm;
      return CUDNN_STATUS_SUCCESS;
    });
  }

 private:
  struct Block {
    const char* name;
    const void* data;
    std::size_t bytes;

    std::uintptr_t begin() const { return std::bit_cast<std::uintptr_t>(data); }
    std::uintptr_t end() const { return begin() + bytes; }
  };
  /// Two that are read, then two that are written.
  using Blocks = std::array<Block, 4>;

  double scalar(const void* factor, const Problem& problem) const {
    if (is_device_address(factor)) fault("%s: alpha or beta is on the device", function);
    if (problem.type == CUDNN_DATA_DOUBLE) return *static_cast<const double*>(factor);
    return *static_cast<const float*>(factor);
  }

  void check_memory(const Blocks& blocks) const {
    for (std::size_t i = 0; i < blocks.size(); ++i) {
      const Block& block = blocks[i];
      if (block.bytes == 0) continue;
      if (device_of(block.data, block.bytes) != current_device())
        fault("%s: %s is not inside one allocation of the device", function, block.name);
      if (block.begin() % 16 != 0) fault("%s: %s is misaligned", function, block.name);
      for (const Block& other : std::span{blocks}.first(i < 2 ? 0 : i))
        if (block.begin() < other.end() && other.begin() < block.end())
          fault("%s: %s overlaps %s", function, block.name, other.name);
    }
  }
};

}  // namespace

std::array<Behaviour, 3>& emulator::cudnn::passes() { return global<std::array<Behaviour, 3>>(); }

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  const auto guard = lock();
  const cudaError_t status = enter(__func__);
  if (status == cudaErrorUnknown) return CUDNN_STATUS_EXECUTION_FAILED;
  if (status != cudaSuccess) return CUDNN_STATUS_NOT_INITIALIZED;
  if (handle == nullptr) return CUDNN_STATUS_BAD_PARAM;
  if (refuse_during_capture() != cudaSuccess) return CUDNN_STATUS_INTERNAL_ERROR;
  *handle = global<Contexts>().add({current_device()});
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream_handle) {
  const auto guard = lock();
  if (enter(__func__) != cudaSuccess) return CUDNN_STATUS_EXECUTION_FAILED;
  Context* context = global<Contexts>().find(handle);
  if (context == nullptr) return CUDNN_STATUS_BAD_PARAM;
  const Stream* stream = find_stream(stream_handle);
  if (stream == nullptr || stream->device != context->device)
    return CUDNN_STATUS_BAD_PARAM_STREAM_MISMATCH;
  context->stream = stream_handle;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t filter,
    cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t y, int most, int* count,
    cudnnConvolutionFwdAlgoPerf_t* ranking) {
  return Call{__func__, forward, handle, {x, filter, convolution, y}}.rank(most, count, ranking);
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t filter,
    cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t y,
    cudnnConvolutionFwdAlgo_t algorithm, std::size_t* bytes) {
  return Call{__func__, forward, handle, {x, filter, convolution, y}}.measure(algorithm, bytes);
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha,
                                      cudnnTensorDescriptor_t x, const void* a,
                                      cudnnFilterDescriptor_t filter, const void* b,
                                      cudnnConvolutionDescriptor_t convolution,
                                      cudnnConvolutionFwdAlgo_t algorithm, void* room,
                                      std::size_t room_bytes, const void* beta,
                                      cudnnTensorDescriptor_t y, void* out) {
  return Call{__func__, forward, handle, {x, filter, convolution, y}}.run(
      algorithm, alpha, a, b, room, room_bytes, beta, out);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithm_v7(
    cudnnHandle_t handle, cudnnFilterDescriptor_t filter, cudnnTensorDescriptor_t y,
    cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t x, int most, int* count,
    cudnnConvolutionBwdDataAlgoPerf_t* ranking) {
  return Call{__func__, backward_data, handle, {x, filter, convolution, y}}.rank(most, count,
                                                                                 ranking);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(
    cudnnHandle_t handle, cudnnFilterDescriptor_t filter, cudnnTensorDescriptor_t y,
    cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t x,
    cudnnConvolutionBwdDataAlgo_t algorithm, std::size_t* bytes) {
  return Call{__func__, backward_data, handle, {x, filter, convolution, y}}.measure(algorithm,
                                                                                    bytes);
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void* alpha,
                                           cudnnFilterDescriptor_t filter, const void* a,
                                           cudnnTensorDescriptor_t y, const void* b,
                                           cudnnConvolutionDescriptor_t convolution,
                                           cudnnConvolutionBwdDataAlgo_t algorithm, void* room,
                                           std::size_t room_bytes, const void* beta,
                                           cudnnTensorDescriptor_t x, void* out) {
  return Call{__func__, backward_data, handle, {x, filter, convolution, y}}.run(
      algorithm, alpha, a, b, room, room_bytes, beta, out);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithm_v7(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnTensorDescriptor_t y,
    cudnnConvolutionDescriptor_t convolution, cudnnFilterDescriptor_t filter, int most, int* count,
    cudnnConvolutionBwdFilterAlgoPerf_t* ranking) {
  return Call{__func__, backward_filter, handle, {x, filter, convolution, y}}.rank(most, count,
                                                                                   ranking);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnTensorDescriptor_t y,
    cudnnConvolutionDescriptor_t convolution, cudnnFilterDescriptor_t filter,
    cudnnConvolutionBwdFilterAlgo_t algorithm, std::size_t* bytes) {
  return Call{__func__, backward_filter, handle, {x, filter, convolution, y}}.measure(algorithm,
                                                                                      bytes);
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void* alpha,
                                             cudnnTensorDescriptor_t x, const void* a,
                                             cudnnTensorDescriptor_t y, const void* b,
                                             cudnnConvolutionDescriptor_t convolution,
                                             cudnnConvolutionBwdFilterAlgo_t algorithm, void* room,
                                             std::size_t room_bytes, const void* beta,
                                             cudnnFilterDescriptor_t filter, void* out) {
  return Call{__func__, backward_filter, handle, {x, filter, convolution, y}}.run(
      algorithm, alpha, a, b, room, room_bytes, beta, out);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
