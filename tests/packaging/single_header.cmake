# Checks the single header with a bare compiler command, without CMake or zlib.
include("${CMAKE_CURRENT_LIST_DIR}/common.cmake")

file(COPY "${root}/single_include" DESTINATION "${app}/lamina")
file(COPY_FILE "${SOURCE}" "${app}/quickstart.cpp")
run_sample(single_header "${app}")
run_quickstart("${app}/my_program")

file(STRINGS "${app}/third_party/lamina/lamina.hpp" first_line LIMIT_COUNT 1)
if(NOT first_line MATCHES "^// Lamina ${VERSION} ")
  message(FATAL_ERROR "The first line should give the version ${VERSION}: ${first_line}")
endif()
clean_up()
