# A project that uses Lamina's CUDA targets as a user's does. ../consumer.cmake builds it.
cmake_minimum_required(VERSION 3.21)
project(consumer LANGUAGES CXX CUDA)

# Puts the include folders on the command line, where the test reads them.
set(CMAKE_CUDA_USE_RESPONSE_FILE_FOR_INCLUDES OFF)

# Even a project that asks for system headers must get Lamina's on -I.
if(CMAKE_VERSION VERSION_GREATER_EQUAL 3.25)
  set(system SYSTEM)
endif()
add_subdirectory(../../.. lamina ${system})

add_executable(app main.cpp sum.cu)
target_link_libraries(app PRIVATE lamina::cuda)

add_library(host_call OBJECT EXCLUDE_FROM_ALL host_call.cu)
target_link_libraries(host_call PRIVATE lamina::cuda)

foreach(name cuda cudnn single_header_cuda single_header_cudnn)
  if(TARGET lamina::${name})
    add_executable(flags_${name} flags.cu)
    target_link_libraries(flags_${name} PRIVATE lamina::${name})
    target_compile_definitions(flags_${name} PRIVATE "LAMINA_TARGET=\"${name}\"")
  endif()
endforeach()
