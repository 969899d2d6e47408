// What lamina::cuda and lamina::cudnn give to a CUDA source.
#include <cublas_v2.h>

#if !defined(LAMINA_WITH_CUDA) || !defined(__CUDACC_RELAXED_CONSTEXPR__) || __cplusplus < 202002L
#error "a flag is missing"
#endif

#if defined(LAMINA_WITH_CUDNN) != LAMINA_FOUND_CUDNN
#error "both targets should use cuDNN exactly if it was found"
#endif

#if !__has_include(<lamina/lamina.hpp>)
#error "Lamina's headers are missing"
#endif

#if defined(LAMINA_WITH_CUDNN)
#include <cudnn.h>
int main() { return cudnnGetVersion() > 0 ? 0 : 1; }
#else
int main() { return cublasGetStatusString(CUBLAS_STATUS_SUCCESS) != nullptr ? 0 : 1; }
#endif
