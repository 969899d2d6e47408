// What the kernels' tests share: guarded memory, seeded numbers, and results with error bounds.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <utility>
#include <vector>

#include "lamina/backend/backend.hpp"
#include "lamina/core/storage.hpp"
#include "support/catch.hpp"
#include "support/device.hpp"
#include "support/sanitizers.hpp"

namespace harness {

using namespace lamina;
using namespace lamina::detail;
using support::Tested;

inline constexpr int most_threads = 3;
// With deduced types, g++ 12 for Windows may give these arrays a second definition.
#if defined(LAMINA_WITH_CUDA)
inline constexpr std::array<int, 1> thread_counts{1};
#else
inline constexpr std::array<int, 3> thread_counts{1, 2, most_threads};
#endif
inline constexpr std::array<Activation, 4> activations{Activation::none, Activation::relu,
                                                       Activation::tanh, Activation::sigmoid};

template <concepts::Scalar T>
inline constexpr T not_a_number = std::numeric_limits<T>::quiet_NaN();
template <concepts::Scalar T>
inline constexpr T infinity = std::numeric_limits<T>::infinity();

// One, primes, and the neighbours of a packet and of a panel of four.
template <concepts::Scalar T>
std::vector<Index> awkward_sizes() {
  constexpr Index packet = cpu::Packet<T>::size;
  return {1,
          2,
          3,
          7,
          (std::max)(Index{1}, packet - 1),
          packet,
          packet + 1,
          2 * packet,
          3 * packet - 1,
          4 * packet,
          4 * packet + 1,
          131};
}

// A number of items of `cost` each that occupies every thread, and that no team divides evenly.
inline Index enough_for_all_threads(Index cost) {
  const Queue<Cpu> queue{.threads = most_threads};
  Index count = 1;
  while (cpu::parts_for(queue, count, cost) < queue.threads) count += 6;
  return count;
}

// A GPU has no use for the number of threads.
inline Queue<Tested> queue_with([[maybe_unused]] int threads = 1) {
#if defined(LAMINA_WITH_CUDA)
  return {};
#else
  return {.threads = threads};
#endif
}

// Memory whose bits are all set, which is a NaN of either width. So is a margin on each side, which
// spoils whatever reads it and shows any write.
//
// Kernels get data(), on the tested device. All else uses a mirror on the host, and whichever is
// behind catches up. So ask for data() again after reading or writing an element.
template <class T>
class Buffer {
 public:
  explicit Buffer(Index count) : count_(count), host_(bytes() + 2 * margin) {
    std::fill_n(host_.data(), host_.bytes(), poison);
  }
  Buffer(std::initializer_list<T> values) : Buffer(std::ssize(values)) {
    std::copy(values.begin(), values.end(), elements(host_));
  }

  const T* data() const {
    if (newest_ == Side::host) {
      device_.reserve(host_.bytes() + shift_);
      transfer<Tested, Cpu>(device_.data() + shift_, host_.data(), host_.bytes());
      newest_ = Side::both;
    }
    return elements(device_, shift_);
  }
  T* data() {
    std::as_const(*this).data();
    newest_ = Side::device;
    return elements(device_, shift_);
  }

  // Moves what kernels get by one element, so that it suits no vector load.
  void misalign() {
    mirror();
    newest_ = Side::host;
    shift_ = sizeof(T);
  }

  Index size() const { return count_; }
  T at(Index i) const { return elements(mirror())[i]; }
  double operator()(Index i) const { return static_cast<double>(at(i)); }
  T& operator[](Index i) {
    T& element = elements(mirror())[i];
    newest_ = Side::host;
    return element;
  }

  bool margins_intact() const {
    const auto intact = [](const std::byte* first) {
      return std::count(first, first + margin, poison) == Index{margin};
    };
    return intact(mirror().data()) && intact(mirror().data() + margin + bytes());
  }

  // Compares bits, so a NaN equals itself.
  bool operator==(const Buffer& other) const {
    const std::byte* first = mirror().data();
    return count_ == other.count_ &&
           std::equal(first, first + host_.bytes(), other.mirror().data());
  }

 private:
  enum class Side : std::uint8_t { host, device, both };

  static constexpr std::byte poison{0xFF};
#if defined(LAMINA_SANITIZED_ADDRESSES)
  static constexpr std::size_t margin = 0;  // the sanitiser's own margins catch reads as well
#else
  static constexpr std::size_t margin = 4 * alignment;
#endif

  static T* elements(auto& storage, std::size_t shift = 0) {
    return reinterpret_cast<T*>(storage.data() + margin + shift);
  }
  std::size_t bytes() const { return to_size(count_) * sizeof(T); }

  Storage<Cpu>& mirror() const {
    if (newest_ == Side::device) {
      transfer<Cpu, Tested>(host_.data(), device_.data() + shift_, host_.bytes());
      newest_ = Side::both;
    }
    return host_;
  }

  Index count_;
  std::size_t shift_ = 0;
  mutable Storage<Cpu> host_;
  mutable Storage<Tested> device_;
  mutable Side newest_ = Side::host;
};

// A poisoned workspace of exactly the given size.
class Scratch {
 public:
  Scratch(int threads, std::size_t bytes) : threads_(threads), bytes_(static_cast<Index>(bytes)) {}

  Queue<Tested> queue() {
    Queue<Tested> result = queue_with(threads_);
    result.workspace = Workspace{bytes_.data()};
    return result;
  }
  bool margins_intact() const { return bytes_.margins_intact(); }

 private:
  int threads_;
  Buffer<std::byte> bytes_;
};

// The same numbers on every platform.
class Dice {
 public:
  explicit Dice(int seed) : stream_(Seed{seed}, Purpose::fill) {}

  double between(double low, double high) {
    const RandomBlock bits = stream_.block(drawn_++);
    return low + (high - low) * (bits[0] + unit_interval(bits[1])) * 0x1p-32;
  }
  Index below(Index count) { return Index{stream_.block(drawn_++)[0]} % count; }
  bool flip() { return below(2) == 1; }
  auto pick(const auto& choices) { return choices[to_size(below(std::ssize(choices)))]; }

  template <concepts::Scalar T>
  Buffer<T> buffer(Index count, double low = -1, double high = 1) {
    Buffer<T> result(count);
    for (Index i = 0; i < count; ++i) result[i] = static_cast<T>(between(low, high));
    return result;
  }

 private:
  RandomStream stream_;
  Index drawn_ = 0;
};

// A right answer. Rounding errors are in proportion to `scale`, the sum of its terms' magnitudes,
// so with a scale of zero the result must be exact.
struct Answer {
  double value = 0;
  double scale = 0;

  void operator+=(double term) { *this += {term, std::abs(term)}; }
  void operator+=(Answer term) {
    value += term.value;
    scale += term.scale;
  }
  Answer operator*(double factor) const { return {value * factor, scale * std::abs(factor)}; }
};

inline Answer about(double value) { return {value, std::abs(value)}; }

class Answers {
 public:
  explicit Answers(Index count) : answers_(to_size(count)) {}

  // What a buffer holds now, as the first terms of sums.
  template <concepts::Scalar T>
  explicit Answers(const Buffer<T>& start) : Answers(start.size()) {
    for (Index i = 0; i < size(); ++i) (*this)[i] = about(start(i));
  }

  Index size() const { return std::ssize(answers_); }
  Answer& operator[](Index i) { return answers_[to_size(i)]; }
  Answer operator[](Index i) const { return answers_[to_size(i)]; }

 private:
  std::vector<Answer> answers_;
};

// The bound for double also has to cover the rounding of the plain loops.
template <concepts::Scalar T>
inline constexpr double tolerance = std::same_as<T, float> ? 1e-6 : 1e-13;

template <concepts::Scalar T>
bool matches(double result, Answer answer) {
  if (std::isnan(answer.value)) return std::isnan(result);
  if (std::isinf(answer.value)) return result == answer.value;
  return std::abs(result - answer.value) <= tolerance<T> * answer.scale;
}

template <concepts::Scalar T>
void require_matches(const char* name, const Buffer<T>& result, const Answers& answers) {
  CAPTURE(name);
  REQUIRE(result.size() == answers.size());
  REQUIRE(result.margins_intact());
  for (Index i = 0; i < result.size(); ++i) {
    if (matches<T>(result(i), answers[i])) continue;
    FAIL("element " << i << " is " << result(i) << ", not " << answers[i].value << ": off by "
                    << result(i) - answers[i].value << " at a scale of " << answers[i].scale);
  }
}

// No activation has a slope above one, so none magnifies an error.
inline Answer activated(Activation kind, Answer x) {
  if (kind == Activation::none) return x;
  if (kind == Activation::relu) return {x.value < 0 ? 0 : x.value, x.scale};
  const double y = kind == Activation::tanh ? std::tanh(x.value) : 1 / (1 + std::exp(-x.value));
  return {y, x.scale + std::abs(y)};
}

// The gradient of an activation's input, given its output and that output's gradient.
inline Answer before_activation(Activation kind, double y, double dy) {
  if (kind == Activation::none) return about(dy);
  if (kind == Activation::relu) return about(y <= 0 ? 0 : dy);
  return {dy * (kind == Activation::tanh ? 1 - y * y : y * (1 - y)), std::abs(dy)};
}

}  // namespace harness
