# Defines lamina::precompiled, which is lamina::lamina with a precompiled header, and with a static
# library of the code that does not depend on the network. src/precompiled.hpp says how they work.
#
# The library must have the same instruction set and ABI as the program, but a project usually gives
# -march to its own target, after Lamina has been found. So the library is added at the end of the
# configuration: one for each set of such flags among the targets that link lamina::precompiled.
# If this file misses a flag that matters, src/flag_check.hpp makes the program fail to link.
add_library(lamina::precompiled INTERFACE IMPORTED ${lamina_scope})
target_link_libraries(lamina::precompiled INTERFACE lamina::lamina)
target_precompile_headers(lamina::precompiled
                          INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:${lamina_sources}/precompiled.hpp>")

# The AVX-512 intrinsics of g++ 12 initialise a variable with itself, which -Wall reports as a use
# of an uninitialised value. Lamina's headers silence that with a pragma, but g++ forgets the
# pragmas of a precompiled header. This option accepts such an initialisation, and hides no other
# warning.
set(lamina_old_gcc
    "$<AND:$<COMPILE_LANG_AND_ID:CXX,GNU>,$<VERSION_LESS:$<CXX_COMPILER_VERSION>,13>>")
target_compile_options(lamina::precompiled INTERFACE "$<${lamina_old_gcc}:-Wno-init-self>")

# Sets `result` to the options, definitions and libraries of `target` and of all that it links, as
# one text. Generator expressions are not evaluated.
function(lamina_read_build_settings result target)
  set(settings "")
  set(queue ${target})
  set(seen "")
  set(prefix "")
  while(NOT queue STREQUAL "")
    list(POP_FRONT queue name)
    if(NOT TARGET "${name}" OR name IN_LIST seen)
      continue()
    endif()
    list(APPEND seen ${name})
    get_property(options TARGET ${name} PROPERTY ${prefix}COMPILE_OPTIONS)
    get_property(definitions TARGET ${name} PROPERTY ${prefix}COMPILE_DEFINITIONS)
    get_property(libraries TARGET ${name} PROPERTY ${prefix}LINK_LIBRARIES)
    # A static library of this project brings the library for its private code by itself.
    get_property(imported TARGET ${name} PROPERTY IMPORTED)
    if(NOT imported)
      list(FILTER libraries EXCLUDE REGEX "^\\$<LINK_ONLY:")
    endif()
    string(APPEND settings ";${options};${definitions};${libraries}")
    string(REGEX MATCHALL "([A-Za-z0-9_.+-]|::)+" libraries "${libraries}")
    list(APPEND queue ${libraries})
    set(prefix INTERFACE_)
  endwhile()
  set(${result} "${settings}" PARENT_SCOPE)
endfunction()

# If `target` uses lamina::precompiled, this links it with a library that has the same flags.
function(lamina_link_precompiled_library target sources headers)
  get_target_property(type ${target} TYPE)
  lamina_read_build_settings(settings ${target})
  if(type MATCHES "INTERFACE_LIBRARY|UTILITY" OR NOT settings MATCHES "lamina::precompiled")
    return()
  elseif(NOT CMAKE_CXX_COMPILER_LOADED)
    message(FATAL_ERROR "lamina::precompiled needs the CXX language in the top-level project().")
  endif()

  # The library is in the top folder, so it must be given the flags of the target's folder.
  get_target_property(folder ${target} SOURCE_DIR)
  get_directory_property(folder_flags DIRECTORY "${folder}" DEFINITION CMAKE_CXX_FLAGS)
  get_directory_property(folder_macros DIRECTORY "${folder}" COMPILE_DEFINITIONS)
  set(flags "$<$<AND:$<CONFIG:>,$<NOT:$<CXX_COMPILER_ID:MSVC>>>:-O3>")
  foreach(config IN LISTS CMAKE_CONFIGURATION_TYPES CMAKE_BUILD_TYPE)
    string(TOUPPER "CMAKE_CXX_FLAGS_${config}" variable)
    get_directory_property(config_flags DIRECTORY "${folder}" DEFINITION ${variable})
    list(APPEND flags "$<$<CONFIG:${config}>:SHELL:${config_flags}>")
  endforeach()
  get_property(own_flags TARGET ${target} PROPERTY COMPILE_FLAGS)
  list(APPEND flags "SHELL:${own_flags}")

  # The library takes the options and macros that may change its instructions or a type's layout.
  # It takes -O too, unless the build type is fully optimised already.
  set(macros "_GLIBCXX_|_LIBCPP_|_ITERATOR_|_FILE_OFFSET_|EIGEN_|LAMINA_WITH_(ZLIB|STB|ICONV)")
  set(options "-m|-f|-stdlib=|-Wa[^a-z]|/arch:|-[DU] *(${macros})")
  if(CMAKE_CONFIGURATION_TYPES OR (CMAKE_BUILD_TYPE AND NOT config_flags MATCHES "-O3"))
    string(APPEND options "|-O$|-O[^0]")
  endif()
  # A filter would separate these options from their arguments, so the library then takes them all.
  if(settings MATCHES "[;:>]-(mllvm|Xclang);")
    set(options ".")
  endif()

  # The library's name is a hash of what it takes, so targets with the same settings share it.
  string(REGEX REPLACE "\\$<\\$<COMPILE_LANGUAGE:CXX>:([^<>]*)>" "\\1" key "${settings}")
  list(APPEND key ${folder_macros})
  list(FILTER key INCLUDE REGEX "(^|[:> ])(${options}|${macros})")
  list(REMOVE_DUPLICATES key)
  set(properties "")
  foreach(property CXX_VISIBILITY_PRESET MSVC_RUNTIME_LIBRARY)
    get_property(value TARGET ${target} PROPERTY ${property})
    if(value)
      list(APPEND properties ${property} "${value}")
    endif()
  endforeach()
  string(MD5 hash "${key} ${folder_flags} ${flags} ${properties}")
  string(SUBSTRING ${hash} 0 6 hash)

  set(library lamina_precompiled_${hash})
  if(NOT TARGET ${library})
    file(GLOB files "${sources}/*.cpp")
    add_library(${library} STATIC EXCLUDE_FROM_ALL ${files})
    set(of_target "$<TARGET_PROPERTY:${target}")
    set(pattern "^(SHELL:(.* )?)?(${options})")
    list(APPEND flags "$<FILTER:${of_target},COMPILE_OPTIONS>,INCLUDE,${pattern}>")
    # The library links lamina::lamina for a target that only imports a library that uses Lamina.
    set_target_properties(${library} PROPERTIES ${properties}
      COMPILE_FLAGS "${folder_flags}" COMPILE_OPTIONS "${flags}"
      COMPILE_DEFINITIONS "$<FILTER:${of_target},COMPILE_DEFINITIONS>,INCLUDE,^(${macros})>"
      INCLUDE_DIRECTORIES "${headers};${of_target},INCLUDE_DIRECTORIES>"
      LINK_LIBRARIES "$<TARGET_NAME_IF_EXISTS:lamina::lamina>" INTERFACE_LINK_LIBRARIES ""
      POSITION_INDEPENDENT_CODE ON UNITY_BUILD OFF INTERPROCEDURAL_OPTIMIZATION OFF
      CXX_CLANG_TIDY "" EXPORT_COMPILE_COMMANDS OFF)
    target_compile_features(${library} PRIVATE cxx_std_20)
    if(NOT MSVC)
      # The project's warning flags are not for Lamina's code.
      target_compile_options(${library} PRIVATE -w -pthread)
    endif()
  endif()

  # The library comes first on the linker's command line, before zlib and the thread library.
  get_property(libraries TARGET ${target} PROPERTY LINK_LIBRARIES)
  set_property(TARGET ${target} PROPERTY LINK_LIBRARIES ${library} ${libraries})
  if(type MATCHES "STATIC_LIBRARY|OBJECT_LIBRARY")
    # A project that imports this target builds its own library, so exports must not need this one.
    get_property(libraries TARGET ${target} PROPERTY INTERFACE_LINK_LIBRARIES)
    set_property(TARGET ${target} PROPERTY INTERFACE_LINK_LIBRARIES
                 "$<BUILD_INTERFACE:$<TARGET_NAME_IF_EXISTS:${library}>>" ${libraries})
  endif()
endfunction()

# Calls lamina_link_precompiled_library for every target in `folder` and below.
function(lamina_link_precompiled_libraries folder sources headers)
  get_directory_property(targets DIRECTORY "${folder}" BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    lamina_link_precompiled_library(${target} "${sources}" "${headers}")
  endforeach()
  get_directory_property(children DIRECTORY "${folder}" SUBDIRECTORIES)
  foreach(child IN LISTS children)
    lamina_link_precompiled_libraries("${child}" "${sources}" "${headers}")
  endforeach()
endfunction()

# find_package may read this file in several folders, and the last call stands for them all. A
# deferred call reads its variables late, so their values are written into its text.
cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CANCEL_CALL lamina_precompiled)
cmake_language(EVAL CODE "
  cmake_language(DEFER DIRECTORY [[${CMAKE_SOURCE_DIR}]] ID lamina_precompiled
                 CALL lamina_link_precompiled_libraries
                 [[${CMAKE_SOURCE_DIR}]] [[${lamina_sources}]] [[${lamina_headers}]])")
