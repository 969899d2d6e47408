# The record of the public API. These files use every public name as a user's program would, so a
# change that breaks such a program fails here. A line changes only with a break that
# CHANGELOG.md lists.
# scripts/public-names --check, a part of scripts/lint, finds the names that they lack.

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_syntax_test(api/compiles SOURCES ${sources})
add_syntax_test(api/compiles_with_the_single_header_and_optional_parts
                OPTIONAL_PARTS SINGLE_HEADER SOURCES ${sources})
