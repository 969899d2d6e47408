// What the target lamina::<LAMINA_TARGET> gives to a CUDA source.
#include <cublas_v2.h>

#include <string_view>

#if !defined(LAMINA_WITH_CUDA) || !defined(__CUDACC_RELAXED_CONSTEXPR__) || __cplusplus < 202002L
#error "a flag is missing"
#endif

constexpr std::string_view target = LAMINA_TARGET;

#if !__has_include(<lamina/lamina.hpp>)
#error "Lamina's headers are missing"
#endif

#if defined(LAMINA_WITH_CUDNN)
#include <cudnn.h>
static_assert(target == "cudnn");
int main() { return cudnnGetVersion() > 0 ? 0 : 1; }
#else
static_assert(target == "cuda");
int main() { return cublasGetStatusString(CUBLAS_STATUS_SUCCESS) != nullptr ? 0 : 1; }
#endif
