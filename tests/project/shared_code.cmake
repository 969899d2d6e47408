# Checks that the objects FIRST and SECOND, which are built for different instruction sets, have no
# function of Lamina's in common, and that the headers under INCLUDE keep it so.
cmake_minimum_required(VERSION 3.21)

# Sets `result` to the mangled names of the weak functions that mention Lamina.
function(list_weak_functions result object)
  execute_process(COMMAND "${NM}" "${object}" OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL " W [^\n]*6lamina[^\n]*" symbols "${symbols}")
  # A program has one Error, so that any file can catch it. Its destructors only call the base's.
  list(FILTER symbols EXCLUDE REGEX "^ W _ZN6lamina5Error")
  set(${result} ${symbols} PARENT_SCOPE)
endfunction()

list_weak_functions(first "${FIRST}")
list_weak_functions(second "${SECOND}")
if(NOT first OR NOT second)
  message(FATAL_ERROR "${NM} lists no weak function of Lamina's.")
endif()
foreach(symbol IN LISTS first)
  if(symbol IN_LIST second)
    message(SEND_ERROR "Both objects have${symbol}.")
  endif()
endforeach()

# These headers declare the types that have no run-time code.
set(plain layers/.* "core/(error|input|random|shape)" train/progress
          model/precision
          "network/(composition|graph|sharing|transformer)")
list(JOIN plain "|" plain)
file(GLOB_RECURSE headers RELATIVE "${INCLUDE}/lamina" "${INCLUDE}/lamina/*.hpp")
list(FILTER headers EXCLUDE REGEX "^(${plain})\\.hpp$")
foreach(header IN LISTS headers)
  file(STRINGS "${INCLUDE}/lamina/${header}" lines REGEX "^namespace lamina( |::[^i])")
  if(lines)
    message(SEND_ERROR "${header} has `${lines}`. Write `lamina::inline LAMINA_ISA`.")
  endif()
endforeach()
