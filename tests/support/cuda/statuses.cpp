// The names and texts that the real libraries give to the statuses that the emulator returns.
#include <cublas_v2.h>
#include <cuda_runtime_api.h>

#include <array>

namespace {

struct Status {
  cudaError_t code;
  const char* name;
  const char* text;
};

constexpr std::array statuses{
    Status{cudaSuccess, "cudaSuccess", "no error"},
    Status{cudaErrorInvalidValue, "cudaErrorInvalidValue", "invalid argument"},
    Status{cudaErrorMemoryAllocation, "cudaErrorMemoryAllocation", "out of memory"},
    Status{cudaErrorCudartUnloading, "cudaErrorCudartUnloading", "driver shutting down"},
    Status{cudaErrorInvalidConfiguration, "cudaErrorInvalidConfiguration",
           "invalid configuration argument"},
    Status{cudaErrorInvalidMemcpyDirection, "cudaErrorInvalidMemcpyDirection",
           "invalid copy direction for memcpy"},
    Status{cudaErrorInsufficientDriver, "cudaErrorInsufficientDriver",
           "CUDA driver version is insufficient for CUDA runtime version"},
    Status{cudaErrorNoDevice, "cudaErrorNoDevice", "no CUDA-capable device is detected"},
    Status{cudaErrorInvalidDevice, "cudaErrorInvalidDevice", "invalid device ordinal"},
    Status{cudaErrorInvalidResourceHandle, "cudaErrorInvalidResourceHandle",
           "invalid resource handle"},
    Status{cudaErrorIllegalState, "cudaErrorIllegalState",
           "the operation cannot be performed in the present state"},
    Status{cudaErrorStreamCaptureUnsupported, "cudaErrorStreamCaptureUnsupported",
           "operation not permitted when stream is capturing"},
    Status{cudaErrorStreamCaptureInvalidated, "cudaErrorStreamCaptureInvalidated",
           "operation failed due to a previous error during capture"},
    Status{cudaErrorStreamCaptureIsolation, "cudaErrorStreamCaptureIsolation",
           "dependency created on uncaptured work in another stream"},
    Status{cudaErrorStreamCaptureImplicit, "cudaErrorStreamCaptureImplicit",
           "operation would make the legacy stream depend on a capturing blocking stream"},
    Status{cudaErrorCapturedEvent, "cudaErrorCapturedEvent",
           "operation not permitted on an event last recorded in a capturing stream"},
    Status{cudaErrorStreamCaptureWrongThread, "cudaErrorStreamCaptureWrongThread",
           "attempt to terminate a thread-local capture sequence from another thread"},
    Status{cudaErrorUnknown, "cudaErrorUnknown", "unknown error"},
};

Status describe(cudaError_t code) {
  for (const Status& status : statuses)
    if (status.code == code) return status;
  return {code, "unrecognized error code", "unrecognized error code"};
}

}  // namespace

const char* cudaGetErrorName(cudaError_t error) { return describe(error).name; }

const char* cudaGetErrorString(cudaError_t error) { return describe(error).text; }

const char* cublasGetStatusString(cublasStatus_t status) {
  switch (status) {
    case CUBLAS_STATUS_SUCCESS:
      return "success";
    case CUBLAS_STATUS_NOT_INITIALIZED:
      return "the library was not initialized";
    case CUBLAS_STATUS_ALLOC_FAILED:
      return "the resource allocation failed";
    case CUBLAS_STATUS_INVALID_VALUE:
      return "an unsupported value or parameter was passed to the function";
    case CUBLAS_STATUS_EXECUTION_FAILED:
      return "the function failed to launch on the GPU";
    case CUBLAS_STATUS_NOT_SUPPORTED:
      return "the requested functionality is not supported";
    default:
      return "unrecognized status";
  }
}
