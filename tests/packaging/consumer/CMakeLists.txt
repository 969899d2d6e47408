# A user's project. The test writes manual.cmake, which has the manual's lines that bring Lamina in.
cmake_minimum_required(VERSION 3.21)
project(consumer LANGUAGES CXX)
set(CMAKE_CXX_FLAGS_RELEASE "-Og -DNDEBUG")  # quicker to compile

add_executable(my_program quickstart.cpp)

# Sets `result` to the project's settings, each as NAME=hash of its value.
function(read_settings result)
  get_cmake_property(names VARIABLES)
  list(FILTER names INCLUDE REGEX "^(BUILD|CMAKE|CPACK|CTEST|PROJECT)_")
  # These are CMake's own notes, and the results of searches.
  list(FILTER names EXCLUDE REGEX "^CMAKE_(CURRENT_|HAVE_|MATCH_|PARENT_LIST_FILE)")
  set(settings "")
  foreach(name IN LISTS names)
    string(MD5 hash "${${name}}")
    list(APPEND settings ${name}=${hash})
  endforeach()
  foreach(name COMPILE_DEFINITIONS COMPILE_OPTIONS INCLUDE_DIRECTORIES LINK_OPTIONS)
    get_directory_property(value ${name})
    string(MD5 hash "${value}")
    list(APPEND settings ${name}=${hash})
  endforeach()
  set(${result} ${settings} PARENT_SCOPE)
endfunction()

read_settings(before)
include(manual.cmake)
read_settings(changed)
list(REMOVE_ITEM changed ${before})
if(changed)
  message(FATAL_ERROR "Lamina changed the project's settings: ${changed}")
endif()

get_directory_property(folders SUBDIRECTORIES)
foreach(folder IN LISTS folders)
  foreach(property BUILDSYSTEM_TARGETS SUBDIRECTORIES TESTS)
    get_directory_property(added DIRECTORY "${folder}" ${property})
    if(added)
      message(FATAL_ERROR "Lamina added ${added} to the project.")
    endif()
  endforeach()
endforeach()
