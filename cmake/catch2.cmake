# Defines lamina_catch2 (Catch2 2.13 or 3) and lamina_catch_version, its major version. With
# LAMINA_BUILD_TESTS=AUTO it downloads nothing, so that installing needs no network.
include("${CMAKE_CURRENT_LIST_DIR}/download.cmake")

set(LAMINA_CATCH2_URL "https://github.com/catchorg/Catch2/archive/refs/tags/v2.13.10.tar.gz"
    CACHE STRING "Where Catch2 2.13 is fetched from when no Catch2 is installed")
set(LAMINA_CATCH2_SHA256 "d54a712b7b1d7708bc7a819a8e6e47b2fde9536f487b89ccbca295072a7d9943"
    CACHE STRING "The checksum of that archive")
mark_as_advanced(LAMINA_CATCH2_URL LAMINA_CATCH2_SHA256)

string(CONCAT advice
  "Lamina's tests need Catch2 2.13 or later. Install it (Debian and Ubuntu: libcatch2-dev or "
  "catch2, Fedora: catch-devel, Homebrew: catch2)")

find_package(Catch2 CONFIG QUIET)
if(Catch2_FOUND AND Catch2_VERSION VERSION_GREATER_EQUAL 2.13)
  message(STATUS "Lamina: using Catch2 ${Catch2_VERSION}")
  set(lamina_catch_version ${Catch2_VERSION_MAJOR})
  add_library(lamina_catch2 INTERFACE)
  target_link_libraries(lamina_catch2 INTERFACE Catch2::Catch2)
elseif(LAMINA_BUILD_TESTS STREQUAL "AUTO")
  string(APPEND advice ", or pass -DLAMINA_BUILD_TESTS=ON to download it.")
  message(STATUS "${advice}")
  # CTest would otherwise find no tests, and report no failure.
  add_test(NAME catch2_is_found COMMAND "${CMAKE_COMMAND}" -E echo "${advice}")
  set_tests_properties(catch2_is_found PROPERTIES WILL_FAIL ON)
  return()
else()
  lamina_fetch(CATCH2 catch_folder "${advice}, or pass -DLAMINA_BUILD_TESTS=OFF.")
  message(STATUS "Lamina: using Catch2 from ${catch_folder}")
  set(lamina_catch_version 2)
  add_library(lamina_catch2 INTERFACE)
  target_include_directories(lamina_catch2 SYSTEM INTERFACE "${catch_folder}/single_include")
endif()

target_compile_definitions(lamina_catch2 INTERFACE LAMINA_CATCH_VERSION=${lamina_catch_version})

# This setting leaves out the try block of each assertion, which compiles faster. An unexpected
# exception still fails its test case. Catch2 3 is a library that was compiled with its own settings.
if(lamina_catch_version EQUAL 2)
  target_compile_definitions(lamina_catch2 INTERFACE CATCH_CONFIG_FAST_COMPILE)
endif()
