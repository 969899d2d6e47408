# These tests try each way of installing in docs/installing.md, from a project outside the checkout.
# The scripts need a POSIX shell, and run what they build.
if(CMAKE_CROSSCOMPILING OR NOT UNIX)
  return()
endif()

set(eigen "${lamina_fetched_eigen}")
set(eigen_package "")
if(NOT eigen)
  get_target_property(eigen Eigen3::Eigen INTERFACE_INCLUDE_DIRECTORIES)
  list(GET eigen 0 eigen)
  set(eigen_package "${Eigen3_DIR}")
endif()
set(generator "Unix Makefiles")
if(CMAKE_GENERATOR MATCHES "Ninja")
  set(generator Ninja)
endif()

# usage: add_packaging_test(SCRIPT[/VARIANT] [SETTING=value...])
function(add_packaging_test name)
  string(REGEX REPLACE "/.*" "" script ${name})
  lamina_add_script_test(packaging/${name} ${script}.cmake
    "COMPILER=${CMAKE_CXX_COMPILER}" "GENERATOR=${generator}" "MAKE=${CMAKE_MAKE_PROGRAM}"
    "EIGEN=${eigen}" "EIGEN_PACKAGE=${eigen_package}" "VERSION=${lamina_version}"
    "HAS_ZLIB=${ZLIB_FOUND}" "NM=${CMAKE_NM}"
    "SOURCE=${PROJECT_SOURCE_DIR}/examples/quickstart.cpp"
    "WRITE_STRIPES=$<TARGET_FILE:write_stripes>" ${ARGN})
  set_tests_properties(packaging/${name} PROPERTIES LABELS packaging)
endfunction()

# Registers the test NAME if `tool` is on the path, and otherwise reports it as skipped.
function(add_packaging_test_with tool name)
  find_program(path_of_tool ${tool} NO_CACHE)
  if(path_of_tool)
    add_packaging_test(${name})
  else()
    add_skipped_test(packaging/${name} packaging "${tool} was not found")
  endif()
endfunction()

foreach(name find_package finding archive add_subdirectory exporting without_eigen single_header
             precompiled_flags)
  add_packaging_test(${name})
endforeach()
foreach(way find_package add_subdirectory fetch_content)
  add_packaging_test(precompiled/${way} WAY=${way})
endforeach()
add_packaging_test_with(git fetch_content)
add_packaging_test_with(pkg-config pkg_config)

# These tests take long and rarely fail, so only scripts/test-slow runs them. The first three each
# compile the whole static library.
foreach(name precompiled/find_package precompiled/add_subdirectory precompiled/fetch_content
             add_subdirectory fetch_content archive pkg_config single_header)
  set_property(TEST packaging/${name} APPEND PROPERTY LABELS slow)
endforeach()

if(NOT lamina_has_mpi)
  add_skipped_test(packaging/mpi "packaging;mpi" "${no_mpi}")
elseif(COMMAND limit_mpi_test AND LAMINA_EXTRA_TESTS)
  add_packaging_test(mpi "LAUNCHER=${MPIEXEC_EXECUTABLE}" "RANKS_FLAG=${MPIEXEC_NUMPROC_FLAG}")
  limit_mpi_test(packaging/mpi vader)
  set_tests_properties(packaging/mpi PROPERTIES LABELS "packaging;mpi")
endif()

if(NOT lamina_has_cuda)
  add_skipped_test(packaging/cuda "packaging;nvcc" "${no_cuda}")
elseif(LAMINA_CHECK_NVCC)
  add_packaging_test(cuda "NVCC=${CMAKE_CUDA_COMPILER}" "CUDNN_ROOT=${LAMINA_CUDNN_ROOT}"
                     "HAS_CUDNN=${lamina_has_cudnn}")
  set_tests_properties(packaging/cuda PROPERTIES LABELS "packaging;nvcc")
endif()
