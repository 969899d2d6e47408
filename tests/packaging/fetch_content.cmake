# Checks FetchContent, with a repository that is made here from the working tree.
include("${CMAKE_CURRENT_LIST_DIR}/common.cmake")

commit_lamina()
write_consumer(fetch_content)
run_sample(build "${app}")
run_quickstart("${app}/build/my_program")
check_subproject()
clean_up()
