# This toolchain file hides every dependency but Eigen, and makes any download fail.
foreach(package Catch2 CLI11 CUDAToolkit MPI ZLIB)
  set(CMAKE_DISABLE_FIND_PACKAGE_${package} ON)
endforeach()
set(LAMINA_WITH_STB OFF)
set(LAMINA_CATCH2_URL "file://${CMAKE_BINARY_DIR}/no-network")
set(LAMINA_EIGEN_URL "file://${CMAKE_BINARY_DIR}/no-network")
