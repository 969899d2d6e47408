// Describes the compiler, its settings and the processor, for `build_info`. The constants are
// deliberately not `inline`, since they may differ between the source files of a program.
#pragma once

#include "lamina/core/platform/eigen.hpp"
#include "lamina/core/platform/system.hpp"

#define LAMINA_DOTTED_DIGITS(a, b, c) #a "." #b "." #c
#define LAMINA_DOTTED(a, b, c) LAMINA_DOTTED_DIGITS(a, b, c)

namespace lamina::inline LAMINA_ISA::detail {

constexpr const char* target_compiler =
#if defined(__NVCC__)
    "nvcc " LAMINA_DOTTED(__CUDACC_VER_MAJOR__, __CUDACC_VER_MINOR__, __CUDACC_VER_BUILD__) " with "
#endif
#if defined(__clang__)
    "Clang " LAMINA_DOTTED(__clang_major__, __clang_minor__, __clang_patchlevel__);
#elif defined(__GNUC__)
    "g++ " LAMINA_DOTTED(__GNUC__, __GNUC_MINOR__, __GNUC_PATCHLEVEL__);
#else
    "an unknown compiler";
#endif

// Only compilers of the GNU family say whether they optimise. With any other, a build that defines
// NDEBUG is assumed to be optimised.
#if defined(__OPTIMIZE__) || (!defined(__GNUC__) && defined(NDEBUG))
constexpr bool target_is_optimised = true;
#else
constexpr bool target_is_optimised = false;
#endif

#if defined(_OPENMP)
constexpr bool target_has_openmp = true;
#else
constexpr bool target_has_openmp = false;
#endif

// Before Eigen 5, a version was WORLD.MAJOR.MINOR, with WORLD always 3. From then on it is
// MAJOR.MINOR.PATCH.
#if defined(EIGEN_PATCH_VERSION)
constexpr const char* target_eigen =
    LAMINA_DOTTED(EIGEN_MAJOR_VERSION, EIGEN_MINOR_VERSION, EIGEN_PATCH_VERSION);
#else
constexpr const char* target_eigen =
    LAMINA_DOTTED(EIGEN_WORLD_VERSION, EIGEN_MAJOR_VERSION, EIGEN_MINOR_VERSION);
#endif

// `Simd` is a SIMD instruction set. From `sse2` to `avx512`, each includes those before it, so they
// can be compared. `avx2` includes FMA.
enum class Simd { none, sse2, avx, avx2, avx512, neon, other };

#if defined(EIGEN_VECTORIZE_AVX512)
constexpr Simd target_simd = Simd::avx512;
#elif defined(EIGEN_VECTORIZE_AVX2) && defined(EIGEN_VECTORIZE_FMA)
constexpr Simd target_simd = Simd::avx2;
#elif defined(EIGEN_VECTORIZE_AVX)
constexpr Simd target_simd = Simd::avx;
#elif defined(EIGEN_VECTORIZE_SSE2)
constexpr Simd target_simd = Simd::sse2;
#elif defined(EIGEN_VECTORIZE_NEON)
constexpr Simd target_simd = Simd::neon;
#elif defined(EIGEN_VECTORIZE)
constexpr Simd target_simd = Simd::other;
#else
constexpr Simd target_simd = Simd::none;
#endif

// Returns the widest instruction set that this processor and operating system support, or `none` if
// there is no way to find out.
inline Simd widest_simd() {
#if defined(LAMINA_HAS_GNU) && defined(LAMINA_HAS_X86) && !defined(__CUDA_ARCH__)
  // This call is needed if a static constructor gets here before the compiler's runtime has
  // started.
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512f")) return Simd::avx512;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return Simd::avx2;
  return __builtin_cpu_supports("avx") ? Simd::avx : Simd::sse2;
#else
  return Simd::none;
#endif
}

}  // namespace lamina::inline LAMINA_ISA::detail
