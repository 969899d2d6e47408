# This file says how the project's own examples, tests and benchmarks are compiled. A project that
# uses Lamina gets none of these settings.
include(CheckCXXCompilerFlag)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Release, Debug or RelWithDebInfo" FORCE)
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

set(warnings "")
if(NOT MSVC)
  set(warnings -Wall -Wextra -Wpedantic -Wshadow -Wconversion)
  if(LAMINA_WARNINGS_AS_ERRORS)
    list(APPEND warnings -Werror)
  endif()
endif()
# nvcc rewrites the source before the host compiler reads it, and the result would set off the
# stricter warnings.
set(nvcc_warnings -Xcompiler=-Wall,-Wextra -Xptxas=--warn-on-spills)
if(LAMINA_WARNINGS_AS_ERRORS)
  list(APPEND nvcc_warnings --Werror=all-warnings)
endif()
add_library(lamina_warnings INTERFACE)
target_compile_options(lamina_warnings INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:${warnings}>" "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_warnings}>")

add_library(lamina_native INTERFACE)
if(LAMINA_NATIVE)
  check_cxx_compiler_flag(-march=native LAMINA_HAS_MARCH_NATIVE)
  if(LAMINA_HAS_MARCH_NATIVE)
    target_compile_options(lamina_native INTERFACE
                           $<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=>-march=native)
  endif()
endif()

# This target is the single header with its dependencies. For MPI or CUDA, a program also links
# lamina_mpi_dependencies or lamina_cuda_dependencies.
add_library(lamina_single_header INTERFACE)
target_include_directories(lamina_single_header INTERFACE "${PROJECT_SOURCE_DIR}/single_include")
target_link_libraries(lamina_single_header INTERFACE lamina_dependencies)

# Adds a program that uses Lamina's headers alone, from the sources that follow its name.
function(lamina_add_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE lamina::lamina lamina_warnings lamina_native)
endfunction()

# usage: lamina_add_precompiled_program(NAME [MPI] SOURCE...)
# Adds a program that uses lamina::precompiled, unless LAMINA_PRECOMPILE is off. With MPI, the
# program uses lamina::mpi too.
function(lamina_add_precompiled_program name)
  cmake_parse_arguments(PARSE_ARGV 1 with MPI "" "")
  lamina_add_program(${name} ${with_UNPARSED_ARGUMENTS})
  set(header_owner lamina_header)
  set(libraries "")
  if(with_MPI)
    set(header_owner lamina_mpi_header)
    set(libraries lamina::mpi)
  endif()
  target_link_libraries(${name} PRIVATE ${libraries})
  if(NOT LAMINA_PRECOMPILE)
    return()
  endif()

  # A precompiled header takes as long to build as two programs do, so the programs share that of an
  # empty library. They must all have the same flags, so the folder's own options are dropped.
  if(NOT TARGET ${header_owner})
    file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/empty.cpp" CONTENT "")
    add_library(${header_owner} OBJECT EXCLUDE_FROM_ALL "${PROJECT_BINARY_DIR}/empty.cpp")
    target_link_libraries(${header_owner}
                          PRIVATE lamina::precompiled ${libraries} lamina_warnings lamina_native)
  endif()
  set_target_properties(${name} ${header_owner} PROPERTIES COMPILE_OPTIONS "")
  target_link_libraries(${name} PRIVATE lamina::precompiled)
  target_precompile_headers(${name} REUSE_FROM ${header_owner})
endfunction()

# Links `target`, which has CUDA sources, with `library`. The target is then built only on request.
# With LAMINA_CHECK_NVCC, nvcc keeps its PTX in ptx/, for the test nvcc/no_kernel_is_empty.
function(lamina_use_nvcc target library)
  target_link_libraries(${target} PRIVATE ${library} lamina_warnings lamina_native)
  set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL ON EXPORT_COMPILE_COMMANDS OFF)
  if(LAMINA_CHECK_NVCC)
    set(folder "${PROJECT_BINARY_DIR}/ptx/${target}")
    file(MAKE_DIRECTORY "${folder}")
    target_compile_options(${target} PRIVATE --keep "--keep-dir=${folder}")
  endif()
endfunction()

# Writes flags to a file in the build folder, one on each line. Such files are read by the scripts
# that run the compiler themselves, such as the compile-fail tests and scripts/lint.
function(lamina_write_flags file)
  file(GENERATE OUTPUT "${PROJECT_BINARY_DIR}/${file}" CONTENT "$<JOIN:${ARGN},\n>\n")
endfunction()

# Naming /usr/include as a system folder would put it before the C++ library's own headers.
set(folders "$<TARGET_PROPERTY:lamina_dependencies,INTERFACE_INCLUDE_DIRECTORIES>")
set(folders "$<FILTER:${folders},EXCLUDE,/usr/include$>")
set(macros "$<TARGET_PROPERTY:lamina_dependencies,INTERFACE_COMPILE_DEFINITIONS>")
separate_arguments(flags NATIVE_COMMAND "${CMAKE_CXX_FLAGS}")
lamina_write_flags(library_flags.txt
  ${flags} -std=c++20 "-I${PROJECT_SOURCE_DIR}/include"
  "$<$<BOOL:${folders}>:-isystem$<JOIN:${folders},$<SEMICOLON>-isystem>>"
  "$<$<BOOL:${macros}>:-D$<JOIN:${macros},$<SEMICOLON>-D>>")
lamina_write_flags(warning_flags.txt ${warnings})
