// Tests the mistakes in a `forward` that only the model's constructor can find, and tracing on
// several threads.
#include <array>
#include <cstdint>
#include <stdexcept>
#include <thread>
#include <vector>

#include "support/catch.hpp"
#include "support/models.hpp"

namespace tracing_cpu_test {

using namespace lamina;

enum class Mistake : std::uint8_t {
  none,
  keeps_value,
  uses_kept_value,
  types,
  shapes,
  roles,
  throws
};
thread_local Mistake mistake = Mistake::none;
void (*use_kept_value)() = nullptr;

struct Inner {
  static auto forward(auto x) {
    if (mistake == Mistake::throws) throw std::runtime_error("thrown by forward");
    return x * parameter<"gain", Shape<2>>(Normal{}) + randn_like(x);
  }
};

struct Outer {
  static auto forward(auto x) {
    static decltype(x) kept;
    if (mistake == Mistake::keeps_value) {
      kept = x;
      use_kept_value = [] { kept + 1; };
    }
    if (mistake == Mistake::uses_kept_value) x += kept;
    x = layer<"inner", Inner>(layer<"fc", Linear<2>>(x));
    if (mistake == Mistake::types) x = layer<"fc", Tanh>(x);
    if (mistake == Mistake::shapes) x *= parameter<"inner.gain", Shape<1>>(Normal{});
    if (mistake == Mistake::roles) x *= buffer<"inner.gain", Shape<2>>(Normal{});
    return x;
  }
};

support::Elements predict_with(Mistake which) {
  mistake = which;
  const Model<Outer, Shape<2>> model;
  return support::elements(model.predict(support::random_batch<Shape<2>>(3)));
}

TEST_CASE("A mistake in a forward throws, and the thread can then build the next model") {
  const support::Elements expected = predict_with(Mistake::keeps_value);
  CHECK_THROWS_WITH(use_kept_value(), Contains("after its trace had ended"));
  const auto check = [&](Mistake which, const char* message) {
    CHECK_THROWS_WITH(predict_with(which), Contains(message));
    CHECK_THROWS_WITH(is_training(), Contains("outside one"));
    CHECK(predict_with(Mistake::none) == expected);
  };
  check(Mistake::uses_kept_value, "whose trace has ended");
  check(Mistake::types, "\"fc\" is used for two types of layer");
  check(Mistake::shapes, "\"inner.gain\" is used for tensors of the shapes [2] and [1]");
  check(Mistake::roles, "\"inner.gain\" is used for two kinds of tensor");
  check(Mistake::throws, "thrown by forward");
}

TEST_CASE("Four threads construct traced models and predict at once") {
  const support::Elements expected = predict_with(Mistake::none);
  const Model<Outer, Shape<2>> shared;
  const auto x = support::random_batch<Shape<2>>(3);
  std::array<int, 4> correct{};
  std::vector<std::thread> threads;
  threads.reserve(correct.size());
  for (int& count : correct) {
    threads.emplace_back([&, own = &count] {
      for (int i = 0; i < 25; ++i) {
        *own += int{predict_with(Mistake::none) == expected};
        *own += int{support::elements(shared.predict(x)) == expected};
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(correct == std::array{50, 50, 50, 50});
}

}  // namespace tracing_cpu_test
