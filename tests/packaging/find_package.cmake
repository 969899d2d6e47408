# Checks find_package, after the prefix has moved to a path with a space.
include("${CMAKE_CURRENT_LIST_DIR}/common.cmake")

package_lamina(install)
move_home("another home")

file(GLOB_RECURSE files "${prefix}/share/*")
foreach(file IN LISTS files)
  file(STRINGS "${file}" lines REGEX "lamina-packaging|/usr/(local/)?(include|lib|share)")
  if(lines)
    message(FATAL_ERROR "${file} names a path of the machine that installed it: ${lines}")
  endif()
endforeach()

write_consumer(find_package)
run_sample(build_with_prefix "${app}")
run_quickstart("${app}/build/my_program")
clean_up()
