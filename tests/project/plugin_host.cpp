// Opens the library that its argument names, lets it start the pool, closes it, and goes on.
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "plugin.hpp"

namespace {

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "Expected %s.\n", what);
  _exit(EXIT_FAILURE);
}

// As a model at namespace scope may, this uses the pool after main(), in the child too.
struct UsesPoolAtExit {
  ~UsesPoolAtExit() {
    const plugin::Observed observed = plugin::observe();
    require(observed.pool[0] != observed.pool[1], "two threads after main()");
  }
};
const UsesPoolAtExit uses_pool_at_exit;

void share_with(const char* path) {
  lamina::set_num_threads(37);
  const lamina::OverflowCounter overflows;
  std::signal(SIGTERM, SIG_IGN);
  const lamina::detail::DeferredSignals deferred;
  lamina::detail::DeferredSignals::defer(SIGTERM);

  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  require(library != nullptr, "the plugin to open");
  plugin::Observed theirs;
  reinterpret_cast<void (*)(plugin::Observed*)>(dlsym(library, "observe_in_plugin"))(&theirs);
  require(dlclose(library) == 0, "the plugin to close");

  require(theirs.threads == 37, "one thread count");
  require(theirs.noted_signal == SIGTERM, "one record of signals");
  require(overflows.count() == 1, "one count of overflows");
  require(plugin::observe() == theirs, "one pool");
}

}  // namespace

int main(int /*argc*/, char** argv) {
  alarm(60);
  share_with(argv[1]);

  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    return EXIT_SUCCESS;
  }
  int status = 0;
  require(waitpid(child, &status, 0) == child && status == 0, "the child to exit normally");
}
