#pragma once

#include <array>
#include <thread>

#include "lamina/core/overflow.hpp"
#include "lamina/core/platform/signals.hpp"
#include "lamina/core/threads.hpp"
#include "support/pool.hpp"

namespace plugin {

// What a library sees of the process.
struct Observed {
  int threads = 0;
  int noted_signal = 0;
  std::array<std::thread::id, 2> pool{};

  bool operator==(const Observed&) const = default;
};

// It is static so that the host and the plugin each run their own.
static Observed observe() {
  Observed observed{lamina::get_num_threads(), lamina::detail::DeferredSignals::pending_signal()};
  support::on_each_thread(2, [&](lamina::Index part) {
    observed.pool[lamina::detail::to_size(part)] = std::this_thread::get_id();
  });
  return observed;
}

}  // namespace plugin
