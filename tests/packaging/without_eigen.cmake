# Checks that a subproject on a machine with no Eigen downloads one, here from a file, or else says
# what to install.
include("${CMAKE_CURRENT_LIST_DIR}/common.cmake")

write_consumer(add_subdirectory)
file(WRITE "${app}/quickstart.cpp" "#include <Eigen/Core>\nint main() {}\n")
copy_lamina("${app}")

set(archive "${scratch}/eigen.tar.gz")
set(configure cmake -S . -B build -DCMAKE_DISABLE_FIND_PACKAGE_Eigen3=ON
    "-DLAMINA_EIGEN_URL=file://${archive}" -DLAMINA_WITH_CUDA=OFF -DLAMINA_WITH_MPI=OFF)
expect_failure("Could not download.*needs Eigen 3.4 or later" "${app}" ${configure})

file(COPY "${EIGEN}/Eigen" DESTINATION "${scratch}/eigen-source" NO_SOURCE_PERMISSIONS)
run("${scratch}" cmake -E tar czf "${archive}" eigen-source)
expect_failure("its SHA256 is" "${app}" ${configure})

file(SHA256 "${archive}" sum)
run("${app}" ${configure} -DLAMINA_EIGEN_SHA256=${sum})
run("${app}" cmake --build build --verbose)
if(NOT output MATCHES "-isystem [^ ]*/_deps/eigen-")
  message(FATAL_ERROR "The program should be compiled with the Eigen that was downloaded.")
endif()
clean_up()
