# Checks that CPack's two archives hold the same files, and that find_package works in one of them.
include("${CMAKE_CURRENT_LIST_DIR}/common.cmake")

package_lamina(archive)

foreach(kind tar.gz zip)
  file(ARCHIVE_EXTRACT INPUT "${scratch}/archives/lamina-${VERSION}.${kind}"
       DESTINATION "${scratch}/${kind}")
  file(GLOB_RECURSE files RELATIVE "${scratch}/${kind}" "${scratch}/${kind}/*")
  foreach(file IN LISTS files)
    file(MD5 "${scratch}/${kind}/${file}" hash)
    list(APPEND contents_of_${kind} "${file}=${hash}")
  endforeach()
endforeach()
if(NOT contents_of_tar.gz STREQUAL contents_of_zip)
  message(FATAL_ERROR "The archives differ.")
endif()

file(MAKE_DIRECTORY "$ENV{HOME}/opt")
file(RENAME "${scratch}/tar.gz/lamina-${VERSION}" "$ENV{HOME}/opt/lamina")
write_consumer(find_package)
run_sample(build_with_prefix "${app}")
run_quickstart("${app}/build/my_program")
clean_up()
