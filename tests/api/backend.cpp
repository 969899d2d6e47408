// The public names of backend/. Later releases may only add to this file.
#include <lamina/lamina.hpp>
#include <type_traits>

#if defined(LAMINA_WITH_CUDA)

namespace api::backend_names {

using namespace lamina;

// cuda/memory.hpp
static_assert(concepts::Device<Cuda> && !std::is_same_v<Cuda, Cpu>);

// cuda/runtime.hpp
static_assert(std::is_same_v<decltype(cuda_device_count()), int>);
static_assert(std::is_void_v<decltype(empty_cuda_cache())>);
static_assert(std::is_void_v<decltype(set_cuda_device(0))>);

}  // namespace api::backend_names

#endif
