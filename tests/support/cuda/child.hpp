// Runs code that is meant to abort, or that changes the environment, in a forked child.
#pragma once

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <string>

#include "support/catch.hpp"

namespace emulator {

/// What `body` writes to stderr in a child process, followed by how the child ended: "exit N",
/// "aborted" or "killed". An exception is "exit 1".
template <class Body>
std::string in_child(Body body) {
  std::array<int, 2> ends{};
  REQUIRE(pipe(ends.data()) == 0);
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    std::signal(SIGABRT, SIG_DFL);
    dup2(ends[1], STDERR_FILENO);
    try {
      body();
    } catch (...) {
      _exit(1);
    }
    _exit(0);
  }
  close(ends[1]);
  std::string text;
  for (char letter = 0; read(ends[0], &letter, 1) == 1;) text += letter;
  close(ends[0]);
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  if (WIFEXITED(status)) return text + "exit " + std::to_string(WEXITSTATUS(status));
  return text + (WTERMSIG(status) == SIGABRT ? "aborted" : "killed");
}

/// Matches the outcome of a child that the emulator stopped with `text` in its message.
inline auto aborts_with(const std::string& text) {
  return Catch::Matchers::Matches("(.*\n)*.*CUDA emulator: .*" + text + ".*\naborted");
}

}  // namespace emulator
