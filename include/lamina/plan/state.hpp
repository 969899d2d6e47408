// A model's parameters, gradients and buffers: three flat arrays, and a list of what is where.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lamina/core/device.hpp"
#include "lamina/core/element.hpp"
#include "lamina/core/random.hpp"
#include "lamina/core/storage.hpp"
#include "lamina/core/tracked.hpp"
#include "lamina/layers/parameter.hpp"
#include "lamina/ops/random.hpp"
#include "lamina/plan/pending_steps.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// One named tensor.
struct TensorInfo {
  std::string name;  // PyTorch's, as in "3.body.0.weight"
  Parameter spec;
  DType type = DType::f32;
  std::size_t offset = 0;  // in bytes, into the parameters and gradients or into the buffers
  bool shared = false;     // by several steps
  bool frozen = false;
  std::vector<std::string> aliases{};  // the names that the other steps would give it

  std::span<const Index> shape() const { return spec.shape.values(); }
  Index size() const { return spec.shape.product(); }
  std::size_t bytes() const { return to_size(size()) * size_of(type); }
  bool trained() const { return spec.role == Parameter::Role::trained; }
};

// Where each tensor is. Each starts on a cache line, and the gaps hold zeros.
struct TensorDirectory {
  std::vector<TensorInfo> entries;
  std::size_t parameter_bytes = 0;
  std::size_t buffer_bytes = alignment;  // they start with the number of training passes

  TensorInfo& at(std::string_view name) {
    for (TensorInfo& entry : entries) {
      if (entry.name == name) return entry;
    }
    fail("the model has no tensor ", name);
  }

  TensorInfo& add(std::string name, const Parameter& spec, DType scalar) {
    const std::span<const Index> shape = spec.shape.values();
    for (const Index extent : shape) {
      if (extent <= 0) fail("the parameter ", name, " needs positive extents, not ", shape);
    }
    if (!spec.order.values().empty() && !spec.order.permutes(shape.size())) {
      fail("the parameter ", name, " needs each axis once in its order, not ", spec.order.values());
    }
    for (const TensorInfo& other : entries) {
      if (other.name == name) fail("two parameters have the name ", name);
    }
    const DType type = spec.role == Parameter::Role::counter ? DType::i64 : scalar;
    TensorInfo& entry = entries.emplace_back(TensorInfo{std::move(name), spec, type});
    std::size_t& end = entry.trained() ? parameter_bytes : buffer_bytes;
    entry.offset = end;
    end += aligned(entry.bytes());
    return entry;
  }
};

enum class Direction : std::uint8_t { to_memory, to_file };

// Copies a tensor between PyTorch's order of axes and the order that its layer stores it in.
inline void reorder(const TensorInfo& entry, const std::byte* from, std::byte* to,
                    Direction direction) {
  const std::span<const Index> shape = entry.shape();
  const std::span<const Index> order = entry.spec.order.values();
  if (order.empty()) {
    std::memcpy(to, from, entry.bytes());
    return;
  }
  const std::size_t width = size_of(entry.type);
  std::vector<std::size_t> strides(shape.size());
  std::size_t stride = width;
  for (std::size_t place = order.size(); place-- > 0;) {
    strides[to_size(order[place])] = stride;
    stride *= to_size(shape[to_size(order[place])]);
  }

  std::vector<Index> position(shape.size());
  std::size_t memory = 0;
  for (std::size_t file = 0, end = entry.bytes(); file < end; file += width) {
    const bool storing = direction == Direction::to_memory;
    std::memcpy(to + (storing ? memory : file), from + (storing ? file : memory), width);
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      memory += strides[axis];
      if (++position[axis] < shape[axis]) break;
      memory -= strides[axis] * to_size(shape[axis]);
      position[axis] = 0;
    }
  }
}

// The tensor's first values, in PyTorch's order. `number` is its place in the catalogue.
template <concepts::Scalar T>
std::vector<T> initial_values(const TensorInfo& entry, Seed seed, std::uint32_t number) {
  const Parameter& spec = entry.spec;
  std::vector<T> values(to_size(entry.size()));
  for (T& value : values) value = static_cast<T>(spec.value);
  const RandomStream stream{seed, Purpose::initialisation, number};
  if (spec.fan_in > 0) {
    const double bound = spec.gain / std::sqrt(static_cast<double>(spec.fan_in));
    RandomBlock bits{};
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (i % 4 == 0) bits = stream.block(static_cast<Index>(i / 4));
      values[i] = static_cast<T>(bound * (2 * unit_interval(bits[i % 4]) - 1));
    }
  } else if (spec.deviation > 0) {
    const ops::DrawPair<ops::NormalNumbers, T> draw{
        {spec.value, spec.deviation}, stream, values.data(), std::ssize(values)};
    for (Index pair = 0; 2 * pair < draw.count; ++pair) draw(pair);
  }
  if (spec.zero_row >= 0) {
    const Index rows = entry.shape().empty() ? 0 : entry.shape()[0];
    if (spec.zero_row >= rows) fail("the parameter ", entry.name, " has no row ", spec.zero_row);
    const Index width = entry.size() / rows;
    std::fill_n(values.begin() + spec.zero_row * width, width, T(0));
  }
  return values;
}

// Counts the changes that make a pass out of date. Assigning a copy of another model is one.
struct Revision {
  std::uint64_t number = 0;

  Revision() = default;
  Revision(const Revision&) = default;
  Revision(Revision&&) = default;
  Revision& operator=(const Revision& other) {
    if (this != &other) ++number;
    return *this;
  }
  Revision& operator=(Revision&&) = default;
  ~Revision() = default;

  void operator++() { ++number; }
  operator std::uint64_t() const { return number; }
};

// `read` and `write` move entry.bytes() on the host, in PyTorch's order.
template <concepts::Device D>
struct State {
  Storage<D> parameters;
  Storage<D> gradients;
  Storage<D> buffers;
  Revision version{};
  Trackable trackable{};  // by trainers
  PendingSteps pending_steps{};

  template <ModelScalar T>
  static State initial(const TensorDirectory& directory, Seed seed) {
    State state{.parameters = Storage<D>::zeros(directory.parameter_bytes),
                .gradients = Storage<D>::zeros(directory.parameter_bytes),
                .buffers = Storage<D>::zeros(directory.buffer_bytes)};
    std::uint32_t number = 0;
    for (const TensorInfo& entry : directory.entries) {
      if constexpr (FixedPoint<T>) {
        std::vector<T> words;
        for (const float real : initial_values<float>(entry, seed, number)) words.push_back(real);
        state.write(entry, words.data());
      } else if (entry.type == dtype_of<T>) {
        state.write(entry, initial_values<T>(entry, seed, number).data());
      }
      ++number;
    }
    return state;
  }

  void read(const TensorInfo& entry, void* values) const {
    read_from(entry.trained() ? parameters : buffers, entry, values);
  }

  void read_gradient(const TensorInfo& entry, void* values) const {
    read_from(gradients, entry, values);
  }

  void write(const TensorInfo& entry, const void* values) {
    pending_steps.synchronize();
    Storage<Cpu> stored{entry.bytes()};
    reorder(entry, static_cast<const std::byte*>(values), stored.data(), Direction::to_memory);
    Storage<D>& home = entry.trained() ? parameters : buffers;
    transfer<D, Cpu>(home.data() + entry.offset, stored.data(), entry.bytes());
    ++version;
  }

 private:
  void read_from(const Storage<D>& home, const TensorInfo& entry, void* values) const {
    pending_steps.synchronize();
    Storage<Cpu> stored{entry.bytes()};
    transfer<Cpu, D>(stored.data(), home.data() + entry.offset, entry.bytes());
    reorder(entry, stored.data(), static_cast<std::byte*>(values), Direction::to_file);
  }
};

// The library's way into a model.
struct Access {
  static const auto& plans(const auto& model) { return model.plans(); }
  static const std::vector<TensorInfo>& entries(const auto& model) {
    return model.plans().graph.directory.entries;
  }
  // It changes when layers are frozen or a dropout rate is set.
  static const auto& shared_program(const auto& model) { return model.plans_; }
  static auto& state(auto& model) { return model.state_; }
  static void revise(auto& model, auto graph) { model.revise(std::move(graph)); }
  static auto& names(auto& model) { return model.names_; }
  static Seed& seed(auto& model) { return model.seed_; }

  // As `forward`, but reuses the pass's memory, borrows x, which is on the model's device, and
  // leaves the pass's fault to the caller.
  static void forward_into(auto& model, auto& pass, const auto& x, const auto& shard) {
    model.forward_into(pass, x, shard);
  }
  static const auto& executor(const auto& pass) { return pass.executor_; }
  static auto predict(const auto& model, const auto& x, std::span<const Index> numbers) {
    return model.predict_numbered(x, numbers);
  }
  // Takes back what a pass did to the buffers, and so to the random numbers.
  static void revert(auto& model, const auto& pass) { model.state_.buffers = pass.buffers_before_; }
  static const auto& buffers_before(const auto& pass) { return pass.buffers_before_; }
};

}  // namespace lamina::inline LAMINA_ISA::detail
