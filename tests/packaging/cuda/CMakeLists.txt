# A user's project with CUDA sources. The test writes manual.cmake from the manual.
cmake_minimum_required(VERSION 3.21)
project(consumer LANGUAGES CXX)

if(SUBPROJECT)
  # Even a project that asks for system headers must get Lamina's on -I.
  if(CMAKE_VERSION VERSION_GREATER_EQUAL 3.25)
    set(system SYSTEM)
  endif()
  add_subdirectory(lamina ${system})
  enable_language(CUDA)  # which may come after Lamina
else()
  enable_language(CUDA)
  add_executable(my_program main.cpp sum.cu)
  include(manual.cmake)
endif()

# Puts the include folders on the command line, where the test reads them.
set(CMAKE_CUDA_USE_RESPONSE_FILE_FOR_INCLUDES OFF)

add_library(host_call OBJECT EXCLUDE_FROM_ALL host_call.cu)
target_link_libraries(host_call PRIVATE lamina::cuda)

foreach(name cuda cudnn)
  if(TARGET lamina::${name})
    add_executable(flags_${name} flags.cu)
    target_link_libraries(flags_${name} PRIVATE lamina::${name})
    target_compile_definitions(flags_${name} PRIVATE LAMINA_FOUND_CUDNN=$<TARGET_EXISTS:lamina::cudnn>)
  endif()
endforeach()
