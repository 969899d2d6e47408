// What PyTorch computed for one case, and the comparison with it. Nothing here depends on a
// network, so it is compiled once and not for each case.
#pragma once

#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/io/safetensors/safetensors_file.hpp"
#include "lamina/plan/state.hpp"

namespace parity {

using namespace lamina;

using Elements = std::vector<double>;
using Entries = std::span<const detail::TensorInfo>;

// A tensor on the host, in PyTorch's order.
struct Values {
  std::vector<Index> extents;
  Elements elements;
};

Values values_at(const void* host, detail::DType type, std::span<const Index> extents);

template <concepts::Tensor X>
Values values_of(const X& x) {
  using Element = typename X::Element;
  detail::Storage<Cpu> host{sizeof(Element) * detail::to_size(x.size())};
  detail::transfer<Cpu, typename X::Device>(host.data(), x.data(), host.bytes());
  return values_at(host.data(), detail::dtype_of<Element>, x.extents());
}

template <concepts::Device D>
Values values_of(const detail::TensorInfo& entry, const detail::State<D>& state) {
  detail::Storage<Cpu> host{entry.bytes()};
  state.read(entry, host.data());
  return values_at(host.data(), entry.type, entry.shape());
}

// Says where `actual` is further from `expected` than arithmetic in `precision` explains, or
// nothing if it is not.
std::string difference(const Values& actual, const Values& expected, detail::DType precision);

// Each `expect` is a CHECK whose failure names the case, the tensor and the worst element.
class Recording {
 public:
  // Opens the case "family/name", which is in tests/fixtures/pytorch_<family>.safetensors.
  Recording(std::string_view name, detail::DType precision);

  template <class Result>
  Result get(const std::string& key) {
    return file_.get<Result>(use(key));
  }

  template <concepts::Device D>
  void load(Entries entries, detail::State<D>& state) {
    for (const detail::TensorInfo& entry : entries) state.write(entry, initial(entry).data());
  }

  // `source` tells apart two results that are compared with one tensor.
  void expect(const std::string& key, const Values& actual, std::string_view source = "Lamina");
  void expect(const std::string& key, const Elements& actual, std::string_view source = "Lamina");

  template <concepts::Device D>
  void expect_gradients(Entries entries, const detail::State<D>& state) {
    for (const detail::TensorInfo& entry : entries) {
      if (!entry.trained()) continue;
      detail::Storage<Cpu> host{entry.bytes()};
      state.read_gradient(entry, host.data());
      expect("gradient/" + entry.name, values_at(host.data(), entry.type, entry.shape()));
    }
  }

  template <concepts::Device D>
  void expect_trained(Entries entries, const detail::State<D>& state) {
    for (const detail::TensorInfo& entry : entries) {
      expect("trained/" + entry.name, values_of(entry, state));
    }
  }

  // `draws` are the values that a tensor had in thousands of new models.
  void expect_quantiles(const std::string& key, Elements draws);

  // Fails if PyTorch has a tensor that nothing was compared with.
  void expect_nothing_else() const;

 private:
  std::string use(const std::string& key);  // returns the name in the file
  Values read(const std::string& key);
  detail::Storage<Cpu> initial(const detail::TensorInfo& entry);

  SafeTensorsFile file_;
  detail::SafeTensorsReader reader_;  // the same file, for shapes that are no types
  std::string prefix_;
  detail::DType precision_;
  std::set<std::string> used_;
};

}  // namespace parity
