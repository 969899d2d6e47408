# FetchContent, from a repository that is made here from the working tree.
include("${CMAKE_CURRENT_LIST_DIR}/common.cmake")

copy_lamina("${scratch}")
set(ENV{GIT_CONFIG_NOSYSTEM} 1)
run("${scratch}/lamina" git init --quiet)
run("${scratch}/lamina" git symbolic-ref HEAD refs/heads/main)
run("${scratch}/lamina" git add --all)
run("${scratch}/lamina" git -c user.name=test -c user.email= commit --quiet --message Lamina)

write_consumer(fetch_content)
run_sample(build "${app}")
run_quickstart("${app}/build/my_program")
check_subproject()
clean_up()
