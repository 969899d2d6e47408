# Adds cuDNN to lamina::cuda if it is found, and then defines lamina::cudnn. That is the same, for a
# project that wants to fail without cuDNN.
if(NOT TARGET lamina::cuda)
  set(lamina_lacks_cudnn "${lamina_lacks_cuda}")
  return()
endif()
if(DEFINED LAMINA_WITH_CUDNN AND NOT LAMINA_WITH_CUDNN)
  set(lamina_lacks_cudnn "is turned off by LAMINA_WITH_CUDNN.")
  return()
endif()

if(LAMINA_CUDNN_ROOT)
  set(places PATHS "${LAMINA_CUDNN_ROOT}" PATH_SUFFIXES include lib lib64 NO_DEFAULT_PATH)
else()
  # An earlier find_package(lamina) may have defined lamina::cuda, and has left no variables.
  find_package(CUDAToolkit QUIET)
  set(places HINTS ${CUDAToolkit_INCLUDE_DIRS} "${CUDAToolkit_LIBRARY_DIR}")
endif()
find_path(lamina_cudnn_folder cudnn.h ${places} NO_CACHE)
# The Python package has the library only under its versioned name.
find_library(lamina_cudnn_library NAMES cudnn libcudnn.so.9 ${places} NO_CACHE)
# cudnn_graph.h came with version 9.
if(NOT (EXISTS "${lamina_cudnn_folder}/cudnn_graph.h" AND lamina_cudnn_library))
  if(LAMINA_CUDNN_ROOT)
    message(FATAL_ERROR "LAMINA_CUDNN_ROOT is ${LAMINA_CUDNN_ROOT}, which should hold "
                        "include/cudnn.h and the library in lib/, of cuDNN 9 or later.")
  endif()
  set(lamina_lacks_cudnn "needs cuDNN 9 or later. LAMINA_CUDNN_ROOT can name its folder.")
  return()
endif()
message(STATUS "Lamina: using cuDNN from ${lamina_cudnn_library}")

target_link_libraries(lamina_cuda_dependencies INTERFACE "${lamina_cudnn_library}")
target_include_directories(lamina_cuda_dependencies INTERFACE "${lamina_cudnn_folder}")
target_compile_definitions(lamina_cuda_dependencies
                           INTERFACE $<$<COMPILE_LANGUAGE:CUDA>:LAMINA_WITH_CUDNN>)
lamina_add_component(cudnn)
target_link_libraries(lamina_cudnn_dependencies INTERFACE lamina_cuda_dependencies)
