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

add_subdirectory(part)

# Writes the name and the flags of each target's library. This is deferred after Lamina's own call.
function(describe_libraries)
  foreach(target native same_flags checked header_only)
    get_target_property(library ${target} LINK_LIBRARIES)
    list(FILTER library INCLUDE REGEX "^lamina_precompiled_")
    set(text "${library}")
    if(library)
      foreach(property COMPILE_FLAGS COMPILE_OPTIONS COMPILE_DEFINITIONS)
        string(APPEND text " $<TARGET_PROPERTY:${library},${property}>")
      endforeach()
    endif()
    file(GENERATE OUTPUT ${target}.txt CONTENT "${text}" CONDITION $<COMPILE_LANGUAGE:CXX>)
  endforeach()
endfunction()
cmake_language(DEFER CALL describe_libraries)
