# This file finds the test files, sorts them into groups, and includes the files that build and
# register each kind of test. A group is a list of test files that are compiled as one translation
# unit. The variable <group>_cpp has its files for the C++ compiler, and <group>_cu those for nvcc.
include(functions.cmake)

option(LAMINA_ALL_TESTS "Build every test. If OFF, build the part that scripts/test runs" ON)
option(LAMINA_EXTRA_TESTS "Build the tests that CI leaves to scripts/test-slow too" ON)
set(LAMINA_TEST_FOLDERS "" CACHE STRING "The folders of tests/ that are built; all if empty")

# The tests in these folders name their device as support::Tested, and are built for each device:
# the CPU, the CUDA emulator and a GPU.
set(typed_folders backend ops layers model optim losses train trace generate)
set(folders ${LAMINA_TEST_FOLDERS})
if(NOT folders)
  set(folders core ${typed_folders} io data cuda mpi)
endif()

# The tests work on small data, so they are built with -O1, which compiles much faster than -O3.
# nvcc optimises kernels at any level, so its host code is left unoptimised. NDEBUG stays defined,
# which lets the tests prove that a release build refuses bad input too.
if(NOT MSVC)
  add_compile_options($<$<AND:$<COMPILE_LANGUAGE:CXX>,$<NOT:$<CONFIG:Debug>>>:-O1>)
  string(REPLACE -O3 "" CMAKE_CUDA_FLAGS_RELEASE "${CMAKE_CUDA_FLAGS_RELEASE}")
  set_source_files_properties(support/catch_main.cpp support/recording.cpp
                              PROPERTIES COMPILE_OPTIONS -O0)
endif()

# g++ collects its garbage less often with this option, and first does so at 1 GiB. scripts/lint turns
# LAMINA_PRECOMPILE off, so clang-tidy never gets the option, which it would refuse.
if(LAMINA_PRECOMPILE)
  add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:--param=ggc-min-heapsize=524288>)
endif()

# Every Catch2 program links this library, which has main() and the comparison with PyTorch.
set(fixtures "${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
file(GLOB support CONFIGURE_DEPENDS support/*.cpp)
add_library(lamina_test_support OBJECT ${support})
target_link_libraries(lamina_test_support
                      PUBLIC lamina_catch2 lamina_warnings lamina_native ${CMAKE_DL_LIBS}
                      PRIVATE lamina::lamina)
target_include_directories(lamina_test_support PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_definitions(lamina_test_support PUBLIC "LAMINA_FIXTURES=\"${fixtures}\"")
lamina_write_flags(test_flags.txt "-I${CMAKE_CURRENT_SOURCE_DIR}"
  "-DLAMINA_FIXTURES=\"${fixtures}\"" -DLAMINA_CATCH_VERSION=${lamina_catch_version})

# Each folder becomes a group. A group named typed_* has the same files again, for CUDA.
foreach(folder IN LISTS folders)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*_test.cpp)
  if(folder STREQUAL "mpi")
    set(mpi_cpp ${sources})
    continue()
  elseif(folder STREQUAL "cuda")
    list(FILTER sources EXCLUDE REGEX "/cudnn[^/]*$")
    add_group(cuda ${sources})
    file(GLOB sources CONFIGURE_DEPENDS cuda/cudnn*_test.cpp)
    add_group(cudnn ${sources})
    list(APPEND cuda_groups cuda)
    set(cudnn_groups cudnn)
    file(GLOB cuda_programs CONFIGURE_DEPENDS cuda/programs/*.cpp)
    continue()
  endif()
  set(${folder}_cpp ${sources})
  list(APPEND cpu_groups ${folder})
  if(folder IN_LIST typed_folders)
    add_group(typed_${folder} ${sources})
    list(APPEND cuda_groups typed_${folder})
  endif()
endforeach()

# clang-tidy looks for its settings in the folders above a file, and the joined files are in the
# build folder.
configure_file(../.clang-tidy "${PROJECT_BINARY_DIR}/.clang-tidy" COPYONLY)
configure_file(.clang-tidy .clang-tidy COPYONLY)

# Some tests need a German locale, which has a decimal comma. With glibc the locale is compiled into
# the build folder, so that the system's own set of locales need not change.
set(locales "${CMAKE_CURRENT_BINARY_DIR}/locales")
set(german "${locales}/de_DE.UTF-8")
if(NOT EXISTS "${german}/LC_NUMERIC" AND EXISTS /usr/share/i18n/locales/de_DE)
  file(MAKE_DIRECTORY "${locales}")
  execute_process(COMMAND localedef -i de_DE -f UTF-8 "${german}")
endif()
if(EXISTS "${german}/LC_NUMERIC" AND NOT WIN32)
  set(test_environment "LOCPATH=${locales}")
endif()

if(LAMINA_SANITIZER)
  include(sanitizers.cmake)
  return()
endif()

# The files of a translation unit share the templates that they instantiate, so groups that use the
# same ones are merged.
merge_groups(cpu_groups optim losses)
merge_groups(cuda_groups typed_model typed_train)
merge_groups(cuda_groups typed_ops typed_optim typed_losses)

if(cpu_groups)
  add_precompiled_suite(lamina_tests ${cpu_groups})
  register_cases(lamina_tests "" unit)
  # Only this suite has enough translation units to repay the cost of a precompiled header.
  if(LAMINA_PRECOMPILE)
    set_target_properties(lamina_tests PROPERTIES DISABLE_PRECOMPILE_HEADERS OFF)
    target_precompile_headers(lamina_tests PRIVATE support/catch.hpp)
  endif()
endif()

if(CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang" AND NOT MSVC)
  include(compile_fail.cmake)
endif()
add_subdirectory(project)
if(lamina_has_cuda)
  include(emulated.cmake)
endif()
if(lamina_has_mpi AND mpi_cpp)
  include(mpi.cmake)
endif()
include(skipped.cmake)
add_subdirectory(manual)

if(LAMINA_ALL_TESTS)
  include(header_only.cmake)
  include(lint.cmake)
  add_subdirectory(interop)
  add_subdirectory(packaging)
  add_subdirectory(single_header)
  add_subdirectory(api)
  add_subdirectory(examples)
else()
  # Only the examples that the remaining tests run are built.
  set_property(DIRECTORY "${PROJECT_SOURCE_DIR}/examples" PROPERTY EXCLUDE_FROM_ALL ON)
  set_target_properties(quickstart own_loop tutorial PROPERTIES EXCLUDE_FROM_ALL OFF)
endif()

if(lamina_uses_nvcc)
  include(nvcc.cmake)
endif()
