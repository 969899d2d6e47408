// This file makes a program fail to link if its flags do not suit the static library. CMake gives
// the library the flags of the program's target, but cannot see every flag, such as those of one
// source file. Without this check, such a program could corrupt memory or run unoptimised kernels.
//
// precompiled.hpp calls these functions. flag_check.cpp defines them only for the library's own
// settings, so the linker reports any other call as an undefined symbol.
#pragma once

#include <string>
#include <vector>

#include "lamina/core/platform/compiler.hpp"
#include "lamina/core/platform/eigen.hpp"
#include "lamina/core/platform/target.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <int...>
struct EigenSettings {};

// The mangled name of this type changes with the ABI of the standard library and of Eigen.
using Abi = void(std::string, std::vector<int>, Eigen::Index,
                 EigenSettings<EIGEN_MAX_ALIGN_BYTES, EIGEN_MAX_STATIC_ALIGN_BYTES,
                               EIGEN_MALLOC_ALREADY_ALIGNED, Eigen::MatrixXf::Options>);

template <class>
bool precompiled_library_needs_the_same_flags() noexcept;

template <bool ProgramIsOptimised>
bool precompiled_library_needs_optimisation() noexcept;

}  // namespace lamina::inline LAMINA_ISA::detail
