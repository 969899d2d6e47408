// What the links of both MPI policies have: the ranks' agreement on one model.
#pragma once

#include <algorithm>
#include <cstddef>
#include <exception>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lamina/distributed/mpi/world.hpp"
#include "lamina/distributed/policy.hpp"
#include "lamina/io/weights/stored_names.hpp"
#include "lamina/model/reference.hpp"

namespace lamina::inline LAMINA_ISA::detail::mpi {

template <class T>
std::span<std::byte> bytes_of(T& value) {
  return std::as_writable_bytes(std::span{&value, 1});
}

// Lets MPI read or write a device's memory, through the host's if that is another.
template <concepts::Device D>
class HostStaging {
 public:
  std::span<std::byte> load(Storage<D>& storage) {
    const auto bytes = room_for(storage);
    if constexpr (!on_host) transfer<Cpu, D>(bytes.data(), storage.data(), bytes.size());
    return bytes;
  }

  std::span<std::byte> room_for(Storage<D>& storage) {
    if constexpr (on_host) return {storage.data(), storage.bytes()};
    host_.reserve(storage.bytes());
    return {host_.data(), storage.bytes()};
  }

  void unload(Storage<D>& storage) const {
    if constexpr (!on_host) transfer<D, Cpu>(storage.data(), host_.data(), storage.bytes());
  }

 private:
  static constexpr bool on_host = std::same_as<D, Cpu>;
  Storage<Cpu> host_;
};

// One line for each thing that ranks could differ in.
inline std::string outline(const OpGraph& graph) {
  std::string lines = text("scalars of ", size_of(graph.scalar), " bytes\n");
  for (const OpNode& step : graph.nodes) {
    lines += text("layer ", step.path, ": ", step.layer->name, " to ", step.layer->output.shape);
    if (step.dropout >= 0) lines += text(" with dropout ", step.dropout);
    for (const std::size_t source : step.sources)
      lines += text(" from ", graph.type_of(source).shape, '#', source);
    lines += '\n';
  }
  for (const TensorInfo& entry : graph.directory.entries) {
    lines += text(entry.frozen ? "frozen " : "", entry.name, " of ", entry.shape(), '\n');
  }
  return lines;
}

// Throws on all ranks, with the first line that differs, unless each has the same text.
inline void require_same(Channel& channel, const std::string& mine) {
  std::string first = mine;
  channel.broadcast(first);
  int odd_one = first == mine ? channel.size() : channel.rank();
  channel.reduce(std::span{&odd_one, 1}, MPI_MIN);
  if (odd_one == channel.size()) return;

  std::string other = mine;
  channel.broadcast(other, odd_one);
  const auto same = std::mismatch(first.begin(), first.end(), other.begin(), other.end()).first;
  const std::size_t begin = std::string_view{first.begin(), same}.rfind('\n') + 1;
  const auto line = [&](const std::string& all) {
    return begin < all.size() ? all.substr(begin, all.find('\n', begin) - begin) : "nothing more";
  };
  fail("the ranks differ: rank 0 has ", line(first), ", but rank ", odd_one, " has ", line(other));
}

template <concepts::Model M>
class MpiLink {
 public:
  // `policy` describes its settings.
  MpiLink(WorldRef world, const ModelRef<M>& model, std::string policy)
      : model_(model), world_(std::move(world)), policy_(std::move(policy)) {}

  int rank() const { return channel().rank(); }
  int size() const { return channel().size(); }

  void require_same(const std::string& lines) { mpi::require_same(channel(), lines); }

  void align(std::string_view terms) {
    require_same(text(policy_, '\n', terms, '\n', outline(Access::plans(*model_).graph)));
    follow_rank_0();
    share_names(Access::names(*model_), *this);
  }

  void sum(std::span<double> numbers, const std::exception_ptr& error) {
    numbers_.assign(numbers.begin(), numbers.end());
    sum_numbers(error);
    std::copy_n(numbers_.begin(), numbers.size(), numbers.begin());
  }

  void broadcast(auto&& bytes) { channel().broadcast(bytes); }

 protected:
  using D = typename M::Device;

  Channel& channel() const { return channel_of(*world_); }
  State<D>& state() const { return Access::state(*model_); }

  void follow_rank_0() {
    state().pending_steps.synchronize();
    channel().broadcast(bytes_of(Access::seed(*model_)));
    for (Storage<D>* storage : {&state().parameters, &state().buffers}) {
      channel().broadcast(rank() == 0 ? dock_.load(*storage) : dock_.room_for(*storage));
      if (rank() != 0) dock_.unload(*storage);
    }
    ++state().version;
  }

  // Adds up everyone's `numbers_`, or throws on all ranks.
  void sum_numbers(const std::exception_ptr& error) {
    numbers_.push_back(error ? 1 : 0);
    channel().reduce(std::span{numbers_});
    if (numbers_.back() > 0) channel().spread(error);
  }

  ModelRef<M> model_;
  HostStaging<D> dock_;
  std::vector<double> numbers_;

 private:
  WorldRef world_;
  std::string policy_;
};

}  // namespace lamina::inline LAMINA_ISA::detail::mpi
