include(functions.cmake)

# The typed folders are built for every device: the CPU, the CUDA emulator and a GPU.
set(typed_folders backend ops layers model optim losses train)
set(LAMINA_TEST_FOLDERS "" CACHE STRING "The folders of tests/ that are built; all if empty")
set(folders ${LAMINA_TEST_FOLDERS})
if(NOT folders)
  set(folders core ${typed_folders} io data cuda mpi)
endif()

# -O1 compiles much faster than -O3, and the tests are small. nvcc optimises kernels whatever it is
# told, and its host code is left unoptimised. NDEBUG stays defined, which proves that bad input is
# refused in release builds.
if(NOT MSVC)
  add_compile_options($<$<AND:$<COMPILE_LANGUAGE:CXX>,$<NOT:$<CONFIG:Debug>>>:-O1>)
  string(REPLACE -O3 "" CMAKE_CUDA_FLAGS_RELEASE "${CMAKE_CUDA_FLAGS_RELEASE}")
  set_source_files_properties(support/catch_main.cpp PROPERTIES COMPILE_OPTIONS -O0)
endif()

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

# A folder is one translation unit. The groups named typed_* repeat files of the CPU's build.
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
    file(GLOB sources CONFIGURE_DEPENDS backend/convolution*_test.cpp
         layers/pytorch_images_test.cpp layers/pytorch_fusion_test.cpp
         layers/pytorch_residual_test.cpp layers/pytorch_double_test.cpp)
    add_group(typed_convolutions ${sources})
    list(APPEND cuda_groups cuda)
    set(cudnn_groups cudnn typed_convolutions)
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

# clang-tidy looks for its settings above a file, and the joined files are in the build folder.
configure_file(../.clang-tidy "${PROJECT_BINARY_DIR}/.clang-tidy" COPYONLY)
configure_file(.clang-tidy .clang-tidy COPYONLY)

# A test needs a German locale. With glibc it is compiled into the build folder, so the system's
# own set of locales need not change.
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

# The emulated suite's smaller groups are merged, so that CUDA's headers are parsed fewer times.
set(cuda_only ${cuda_cpp})  # for lint.cmake
merge_groups(cuda_groups typed_model typed_train)
merge_groups(cuda_groups cuda typed_ops typed_optim typed_losses)

if(cpu_groups)
  add_suite(lamina_tests cpp ${cpu_groups})
  target_link_libraries(lamina_tests PRIVATE lamina::lamina)
  register_cases(lamina_tests "" unit)
endif()

if(CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang" AND NOT MSVC)
  include(compile_fail.cmake)
endif()

add_subdirectory(project)
add_subdirectory(interop)

if(lamina_has_cuda)
  include(emulated.cmake)
endif()
if(lamina_has_mpi AND mpi_cpp)
  include(mpi.cmake)
endif()
include(skipped.cmake)
include(lint.cmake)
add_subdirectory(packaging)
add_subdirectory(single_header)
add_subdirectory(api)
add_subdirectory(manual)
add_subdirectory(examples)
if(lamina_uses_nvcc)
  include(nvcc.cmake)
endif()

# What scripts/test builds unless it is given --all.
list_default_targets(targets "${PROJECT_SOURCE_DIR}")
get_target_property(workloads all_workloads MANUALLY_ADDED_DEPENDENCIES)
list(REMOVE_ITEM targets ${workloads})
add_custom_target(all_but_workloads)
add_dependencies(all_but_workloads ${targets})
