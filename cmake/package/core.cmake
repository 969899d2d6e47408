# Defines lamina::lamina: the headers, C++20 and Eigen, with zlib and stb_image where found.
# It sets no -march, which is the choice of the program.
if(NOT CMAKE_CXX_COMPILER_LOADED)
  set(lamina_lacks_core "needs the CXX language. Name it in project(), before Lamina is found.")
  return()
endif()

find_package(Threads QUIET)
if(NOT Threads_FOUND)
  set(lamina_lacks_core "needs the system's thread library, and CMake found none.")
  return()
endif()

# A parent project's Eigen is taken as it is, so that a program has only one. The version is not
# given to find_package, because asking for 3.4 refuses Eigen 5.
if(NOT TARGET Eigen3::Eigen)
  find_package(Eigen3 CONFIG QUIET)
endif()
set(lamina_fetched_eigen "")
if(NOT TARGET Eigen3::Eigen OR (Eigen3_VERSION AND Eigen3_VERSION VERSION_LESS 3.4))
  set(lamina_lacks_core "needs Eigen 3.4 or later. Install it (Debian and Ubuntu: libeigen3-dev, \
Fedora: eigen3-devel, Homebrew: eigen), or add its prefix to CMAKE_PREFIX_PATH.")
  if(lamina_is_installed)
    return()
  endif()
  lamina_fetch(EIGEN lamina_fetched_eigen "Lamina ${lamina_lacks_core}")
endif()

add_library(lamina_dependencies INTERFACE IMPORTED ${lamina_scope})
target_compile_features(lamina_dependencies INTERFACE cxx_std_20)
target_link_libraries(lamina_dependencies INTERFACE Threads::Threads ${CMAKE_DL_LIBS})
if(lamina_fetched_eigen)
  message(STATUS "Lamina: using Eigen from ${lamina_fetched_eigen}")
  target_include_directories(lamina_dependencies INTERFACE "${lamina_fetched_eigen}")
else()
  message(STATUS "Lamina: using Eigen ${Eigen3_VERSION}")
  target_link_libraries(lamina_dependencies INTERFACE Eigen3::Eigen)
endif()

# A library that a program opens with dlopen can share only the variables that the program exports.
# This function therefore exports the variables of core/platform/process_state.hpp.
function(lamina_export_process_state)
  include(CheckLinkerFlag)
  set(CMAKE_REQUIRED_QUIET ON)
  set(flag "LINKER:--export-dynamic-symbol=_ZN14lamina_process*")
  check_linker_flag(CXX "${flag}" lamina_can_export_symbols)
  if(lamina_can_export_symbols)
    target_link_options(lamina_dependencies INTERFACE "$<HOST_LINK:${flag}>")
  endif()
endfunction()
if(CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF")
  lamina_export_process_state()
endif()

if(LAMINA_WITH_ZLIB)
  find_package(ZLIB QUIET)
  if(ZLIB_FOUND)
    target_link_libraries(lamina_dependencies INTERFACE ZLIB::ZLIB)
    target_compile_definitions(lamina_dependencies INTERFACE LAMINA_WITH_ZLIB)
  else()
    message(STATUS "Lamina: no zlib, so no gzipped data. Install zlib1g-dev (Fedora: zlib-devel).")
  endif()
endif()

# Linux has iconv in its C library, so the headers always use it there.
if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  find_package(Iconv QUIET)
  if(Iconv_FOUND)
    target_link_libraries(lamina_dependencies INTERFACE Iconv::Iconv)
    target_compile_definitions(lamina_dependencies INTERFACE LAMINA_WITH_ICONV)
  else()
    message(STATUS "Lamina: no iconv, so text must be UTF-8. Install libiconv.")
  endif()
endif()

# stb_image is one header, in a folder called stb or by itself.
if(LAMINA_WITH_STB)
  find_path(LAMINA_STB_FOLDER NAMES stb/stb_image.h stb_image.h DOC "Where stb_image is found")
  mark_as_advanced(LAMINA_STB_FOLDER)
  if(LAMINA_STB_FOLDER)
    target_include_directories(lamina_dependencies INTERFACE "${LAMINA_STB_FOLDER}")
    target_compile_definitions(lamina_dependencies INTERFACE LAMINA_WITH_STB)
  else()
    message(STATUS "Lamina: no stb_image, so no PNG or JPEG data. Install libstb-dev.")
  endif()
endif()

add_library(lamina::lamina INTERFACE IMPORTED ${lamina_scope})
target_link_libraries(lamina::lamina INTERFACE lamina_dependencies)

# An imported target's folders are system folders, which keeps a program's own warning flags away
# from Lamina. But nvcc does not report the host call that empties a kernel in a system header, and
# Lamina's own build wants every warning, so those two get a plain -I.
set(plain "$<OR:$<BOOL:${lamina_is_top_level}>,$<COMPILE_LANGUAGE:CUDA>>")
target_include_directories(lamina::lamina INTERFACE "$<$<NOT:${plain}>:${lamina_headers}>")
target_compile_options(lamina::lamina INTERFACE "$<${plain}:-I${lamina_headers}>")

if(NOT (lamina_is_top_level OR CMAKE_BUILD_TYPE OR CMAKE_CONFIGURATION_TYPES))
  message(STATUS "Lamina: no build type, so it will be slow. Set CMAKE_BUILD_TYPE=Release.")
endif()
