// Commits the fault that its argument names. A sanitizer that misses one would pass any test.
#include <array>
#include <limits>
#include <memory>
#include <string_view>
#include <thread>

#include "lamina/backend/cpu/simd/packet.hpp"
#include "lamina/core/storage.hpp"
#include "support/pool.hpp"

namespace {

using namespace lamina;
using namespace lamina::detail;
using P = cpu::Packet<float>;

// Two parts of a parallel loop each store a packet, `apart` elements from the other's.
void store_in_parallel(Index apart) {
  std::array<float, to_size(2 * P::size)> numbers{};
  for (int loop = 0; loop < 2; ++loop) {
    support::on_each_thread(2, [&](Index part) { P(1).store(numbers.data() + part * apart); });
    numbers.fill(0);
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view fault = argv[1];

  // The overruns stay within the allocation's last cache line.
  Storage<Cpu> storage{to_size(P::size - 1) * sizeof(float)};
  auto* numbers = storage.as<float>();
  if (fault == "packet_overrun") P(1).store(numbers);
  if (fault == "short_packet_overrun") P(1).store(numbers + 1, P::size - 1);

  if (fault == "leak") {
    // On another thread, whose stack then keeps no stale pointer.
    std::thread{[] { static_cast<void>(std::make_unique<int>().release()); }}.join();
  }
  if (fault == "overflow") return (std::numeric_limits<int>::max)() + argc;

  if (fault == "packet_race") store_in_parallel(0);
  if (fault == "memset_race") {
    std::thread other{[&] { storage.zero(); }};
    storage.zero();
    other.join();
  }

  if (fault == "none") {
    P(1).store(numbers, P::size - 1);
    store_in_parallel(P::size);
  }
}
