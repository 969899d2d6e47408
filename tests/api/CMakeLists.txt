# The files here are the record of the public API. They use every public name as a user's program
# would, so most changes that break such a program fail to compile them. A line changes only with a
# break that CHANGELOG.md lists. `scripts/public-names --check`, which scripts/lint runs, finds the
# names that they lack.

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_syntax_test(api/compiles SOURCES ${sources})
add_syntax_test(api/compiles_with_the_single_header_and_optional_parts
                OPTIONAL_PARTS SINGLE_HEADER SOURCES ${sources})

# The second test compiles the same uses and more, so the first is left to scripts/test-slow.
if(TEST api/compiles)
  set_tests_properties(api/compiles PROPERTIES LABELS slow)
endif()
