#include "support/recording.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <numeric>

#include "support/catch.hpp"

namespace parity {
namespace {

using detail::DType;
using detail::text;

// How far an element may be from PyTorch's, in epsilons of its tensor's largest magnitude: 3.8e-6
// in float and 7.1e-15 in double. The error of a sum follows its terms, so an element that is near
// zero cannot be held to its own size. PyTorch's own float arithmetic is within half of this in
// every case, which the generator checks, and the other half is for other orders of summation.
constexpr double tolerance = 32;

double epsilon_of(DType precision) {
  return precision == DType::f32 ? double{std::numeric_limits<float>::epsilon()}
                                 : std::numeric_limits<double>::epsilon();
}

// A tensor of zeros comes from terms that cancel, and those are near 1 in every case.
double scale_of(const Elements& elements) {
  double largest = 0;
  for (const double element : elements) largest = (std::max)(largest, std::abs(element));
  return largest > 0 ? largest : 1;
}

template <concepts::Element T>
Elements widened(const void* host, Index count) {
  const auto* first = static_cast<const T*>(host);
  Elements result;
  for (Index i = 0; i < count; ++i) result.push_back(static_cast<double>(first[i]));
  return result;
}

Index product(std::span<const Index> extents) {
  return std::accumulate(extents.begin(), extents.end(), Index{1}, std::multiplies{});
}

std::string path_of(std::string_view name) {
  return text(LAMINA_FIXTURES, "/pytorch_", name.substr(0, name.find('/')), ".safetensors");
}

}  // namespace

Values values_at(const void* host, DType type, std::span<const Index> extents) {
  auto widen = &widened<std::int64_t>;
  if (type == DType::f32) widen = &widened<float>;
  if (type == DType::f64) widen = &widened<double>;
  return {{extents.begin(), extents.end()}, widen(host, product(extents))};
}

std::string difference(const Values& actual, const Values& expected, DType precision) {
  if (actual.extents != expected.extents) {
    return text("the shape is ", actual.extents, ", and PyTorch's is ", expected.extents);
  }
  const double unit = epsilon_of(precision) * scale_of(expected.elements);
  double worst = tolerance;
  std::string report;
  for (std::size_t i = 0; i < actual.elements.size() && !std::isnan(worst); ++i) {
    const double error = std::abs(actual.elements[i] - expected.elements[i]) / unit;
    if (error <= worst) continue;
    worst = error;
    report = text("element ", i, " of ", actual.extents, " is ", actual.elements[i],
                  ", and PyTorch's is ", expected.elements[i], ": ", detail::Decimals{error, 1},
                  " epsilons apart");
  }
  return report;
}

Recording::Recording(std::string_view name, DType precision)
    : file_(path_of(name)),
      reader_(path_of(name)),
      prefix_(text(name.substr(name.find('/') + 1), '/')),
      precision_(precision) {}

void Recording::expect(const std::string& key, const Values& actual, std::string_view source) {
  const std::string report = difference(actual, read(key), precision_);
  INFO(prefix_ << key << " from " << source << ": " << report);
  CHECK(report.empty());
}

void Recording::expect(const std::string& key, const Elements& actual, std::string_view source) {
  expect(key, Values{{std::ssize(actual)}, actual}, source);
}

// With the 16,000 draws of the smallest tensor, on each side, chance puts an extreme 0.2% of the
// bound away once in 10^7 times, and 6% of it is five standard deviations for a quartile.
void Recording::expect_quantiles(const std::string& key, Elements draws) {
  std::sort(draws.begin(), draws.end());
  const Elements expected = read(key).elements;
  const double bound = (expected.back() - expected.front()) / 2;  // 0 for a constant
  for (std::size_t quarter = 0; quarter <= 4; ++quarter) {
    INFO(prefix_ << key << ", " << quarter << " quarters of the way up");
    const double margin = bound * (quarter % 4 == 0 ? 0.002 : 0.06);
    CHECK(std::abs(draws[(draws.size() - 1) * quarter / 4] - expected.at(quarter)) <= margin);
  }
}

void Recording::expect_nothing_else() const {
  std::string unused;
  for (const std::string& name : file_.names()) {
    if (name.starts_with(prefix_) && !used_.contains(name)) unused += ' ' + name;
  }
  INFO("only PyTorch has" << unused);
  CHECK(unused.empty());
}

std::string Recording::use(const std::string& key) { return *used_.insert(prefix_ + key).first; }

Values Recording::read(const std::string& key) {
  const std::string name = use(key);
  const detail::StoredTensor& stored = reader_.at(name);
  const DType type = detail::stored_type(stored.dtype).is_real() ? DType::f64 : DType::i64;
  detail::Storage<Cpu> host{detail::size_of(type) * detail::to_size(product(stored.shape))};
  reader_.read(name, type, host.data());
  return values_at(host.data(), type, stored.shape);
}

detail::Storage<Cpu> Recording::initial(const detail::TensorInfo& entry) {
  const std::string name = use("initial/" + entry.name);
  reader_.at(name, entry.shape(), entry.type);  // throws if it has another shape
  detail::Storage<Cpu> host{entry.bytes()};
  reader_.read(name, entry.type, host.data());
  return host;
}

}  // namespace parity
