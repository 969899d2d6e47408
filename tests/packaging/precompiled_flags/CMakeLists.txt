# This project links lamina::precompiled in several ways, and with different flags.
cmake_minimum_required(VERSION 3.21)
project(precompiled_flags LANGUAGES CXX)
set(LAMINA_WITH_CUDA OFF)
set(LAMINA_WITH_MPI OFF)
add_subdirectory(lamina)

add_executable(native main.cpp)
target_link_libraries(native PRIVATE lamina::precompiled)
target_compile_options(native PRIVATE -march=native -Wall)
target_compile_definitions(native PRIVATE ANSWER=42)

add_library(settings INTERFACE)
target_link_libraries(settings INTERFACE lamina::precompiled)
target_compile_options(settings INTERFACE $<$<COMPILE_LANGUAGE:CXX>:-march=native>)
add_executable(same_flags main.cpp)
target_link_libraries(same_flags PRIVATE settings)

add_executable(header_only main.cpp)
target_link_libraries(header_only PRIVATE lamina::lamina)

# Each of these programs has options or macros that its library must not miss.
foreach(target plain optimised grouped paired always never)
  add_executable(${target} main.cpp)
  target_link_libraries(${target} PRIVATE lamina::precompiled)
endforeach()
target_compile_options(optimised PRIVATE -O2)
target_compile_options(grouped PRIVATE "SHELL:-g -D _GLIBCXX_DEBUG")
target_compile_options(paired PRIVATE -mllvm -inline-threshold=9)
target_compile_definitions(always PRIVATE EIGEN_DONT_ALIGN)
target_compile_definitions(never PRIVATE $<$<CONFIG:Other>:EIGEN_DONT_ALIGN>)

add_subdirectory(part)
add_subdirectory(macros)

# Exporting a static library must not require Lamina's library to be exported too.
export(TARGETS checked FILE checked.cmake)

# This program imports such a static library, and does not use Lamina itself.
add_library(prebuilt STATIC IMPORTED)
set_target_properties(prebuilt PROPERTIES
  IMPORTED_LOCATION prebuilt.a INTERFACE_LINK_LIBRARIES $<LINK_ONLY:lamina::precompiled>)
add_executable(importer main.cpp)
target_link_libraries(importer PRIVATE prebuilt)
target_compile_options(importer PRIVATE -fno-common)

# Writes the name and the flags of each target's library. This is deferred after Lamina's own call.
function(describe_libraries)
  get_directory_property(targets BUILDSYSTEM_TARGETS)
  list(FILTER targets EXCLUDE REGEX "^(settings$|lamina_)")
  foreach(target IN LISTS targets ITEMS checked folder_macro)
    get_target_property(library ${target} LINK_LIBRARIES)
    list(FILTER library INCLUDE REGEX "^lamina_precompiled_")
    set(text "${library}")
    if(library)
      foreach(property COMPILE_FLAGS COMPILE_OPTIONS COMPILE_DEFINITIONS INCLUDE_DIRECTORIES)
        string(APPEND text " $<TARGET_PROPERTY:${library},${property}>")
      endforeach()
    endif()
    file(GENERATE OUTPUT ${target}.txt CONTENT "${text}" CONDITION $<COMPILE_LANGUAGE:CXX>)
  endforeach()
endfunction()
cmake_language(DEFER CALL describe_libraries)
