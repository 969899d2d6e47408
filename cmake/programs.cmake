# How the project's own examples, tests and benchmarks are compiled. None of it reaches users.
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
# The host compiler sees what nvcc has rewritten, which the stricter warnings would object to.
set(nvcc_warnings -Xcompiler=-Wall,-Wextra)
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

# The single header with what it needs. Add lamina_mpi_dependencies or lamina_cuda_dependencies.
add_library(lamina_single_header INTERFACE)
target_include_directories(lamina_single_header INTERFACE "${PROJECT_SOURCE_DIR}/single_include")
target_link_libraries(lamina_single_header INTERFACE lamina_dependencies)

# Adds a program that uses lamina::lamina, from the sources that follow its name.
function(lamina_add_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE lamina::lamina lamina_warnings lamina_native)
endfunction()

# Makes `target`, which has CUDA sources, use `library`. It is then built only on request.
function(lamina_use_nvcc target library)
  target_link_libraries(${target} PRIVATE ${library} lamina_warnings lamina_native)
  set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL ON EXPORT_COMPILE_COMMANDS OFF)
  if(LAMINA_CHECK_NVCC)
    set(folder "${PROJECT_BINARY_DIR}/ptx/${target}")
    file(MAKE_DIRECTORY "${folder}")
    target_compile_options(${target} PRIVATE --keep "--keep-dir=${folder}")
  endif()
endfunction()

# Writes flags to a file in the build folder, one a line, for what runs the compiler by itself:
# the compile-fail tests and scripts/lint.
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
