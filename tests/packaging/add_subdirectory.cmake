# Checks add_subdirectory, in a project whose path has a space.
include("${CMAKE_CURRENT_LIST_DIR}/common.cmake")

set(app "${scratch}/my app")
write_consumer(add_subdirectory)
copy_lamina("${app}")
run_sample(build "${app}")
run_quickstart("${app}/build/my_program")
check_subproject()

# Lamina does not choose a build type for its parent, but says that it needs one.
run("${app}" cmake -S . -B build -DCMAKE_BUILD_TYPE=)
if(NOT output MATCHES "Lamina: no build type")
  message(FATAL_ERROR "An unoptimised build should be pointed out.")
endif()
clean_up()
