# Defines Lamina's public targets. The source tree and the installed package both read this folder,
# so they cannot differ, and dependencies are always found on the machine that builds the program.
#
# The caller sets:
#   lamina_headers       the folder that holds lamina/lamina.hpp
#   lamina_sources       the folder that holds precompiled.hpp
#   lamina_wanted        the components to look for
#   lamina_is_installed  whether this is the installed package
#   lamina_is_top_level  whether this is Lamina's own build
#
# For each target that cannot be defined, lamina_lacks_<core or component> says what it needs.
#
# The targets are imported ones even in the source tree, so a parent project can export a library
# that links them. A target that exists already is kept, so a program has only one Lamina.
set(lamina_scope GLOBAL)
if(lamina_is_installed)
  set(lamina_scope "")
endif()

if(NOT TARGET lamina::lamina)
  include("${CMAKE_CURRENT_LIST_DIR}/core.cmake")
endif()
if(NOT TARGET lamina::lamina)
  return()
endif()
if(NOT TARGET lamina::precompiled)
  include("${CMAKE_CURRENT_LIST_DIR}/precompiled.cmake")
endif()

# Defines lamina::<component>, which links lamina::lamina and lamina_<component>_dependencies. The
# caller adds libraries and flags to the second of those.
function(lamina_add_component component)
  add_library(lamina_${component}_dependencies INTERFACE IMPORTED ${lamina_scope})
  add_library(lamina::${component} INTERFACE IMPORTED ${lamina_scope})
  target_link_libraries(lamina::${component}
                        INTERFACE lamina::lamina lamina_${component}_dependencies)
endfunction()

if("cuda" IN_LIST lamina_wanted OR "cudnn" IN_LIST lamina_wanted)
  list(APPEND lamina_wanted cuda cudnn)
endif()
foreach(component cuda cudnn mpi)
  if(component IN_LIST lamina_wanted AND NOT TARGET lamina::${component})
    include("${CMAKE_CURRENT_LIST_DIR}/${component}.cmake")
    if(NOT TARGET lamina::${component})
      message(STATUS "Lamina: no lamina::${component}, which ${lamina_lacks_${component}}")
    endif()
  endif()
endforeach()
if(TARGET lamina::cuda AND TARGET lamina::mpi AND LAMINA_WITH_NCCL AND NOT TARGET lamina_nccl)
  include("${CMAKE_CURRENT_LIST_DIR}/nccl.cmake")
endif()
