// Defines the base class of the links of both MPI policies. A link is the object through which a
// trainer communicates with the other ranks, and distributed/policy.hpp describes its interface.
// This part checks that all ranks have the same network and settings, and gives them rank 0's
// weights.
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
#include "lamina/model/source_layers.hpp"

namespace lamina::inline LAMINA_ISA::detail::mpi {

template <class T>
std::span<std::byte> bytes_of(T& value) {
  return std::as_writable_bytes(std::span{&value, 1});
}

// Lets MPI read and write a device's memory through a copy on the host. For the CPU it copies
// nothing, and returns the storage's own memory.
template <concepts::Device D>
class HostStaging {
 public:
  // Returns host memory that holds the contents of `storage`.
  std::span<std::byte> download(Storage<D>& storage) {
    const auto bytes = receive_buffer(storage);
    if constexpr (!on_host) transfer<Cpu, D>(bytes.data(), storage.data(), bytes.size());
    return bytes;
  }

  // Returns host memory of the size of `storage`, to receive into before calling `upload`.
  std::span<std::byte> receive_buffer(Storage<D>& storage) {
    if constexpr (on_host) return {storage.data(), storage.bytes()};
    host_.reserve(storage.bytes());
    return {host_.data(), storage.bytes()};
  }

  // Copies the host memory back to `storage`.
  void upload(Storage<D>& storage) const {
    if constexpr (!on_host) transfer<D, Cpu>(storage.data(), host_.data(), storage.bytes());
  }

 private:
  static constexpr bool on_host = std::same_as<D, Cpu>;
  Storage<Cpu> host_;
};

// Describes a network as text, with one line for each property in which two ranks could differ.
inline std::string describe_network(const OpGraph& graph) {
  std::string lines = text("scalars of ", size_of(graph.scalar), " bytes\n");
  const LayerDescriber<> network{graph};
  for (const std::size_t layer : network.layers) {
    const OpNode& node = graph.producer_of(layer);
    lines +=
        text("layer ", network.label(layer), ": ", network.kind(layer), " to ", node.type.shape);
    if (node.dropout >= 0) lines += text(" with dropout ", node.dropout);
    lines += text(network.origin(layer, node.sources), '\n');
  }
  // The ranks exchange whole arrays, so the tensors must also be in the same order.
  for (const TensorInfo& entry : graph.directory.entries) {
    lines += text(entry.frozen ? "frozen " : "", entry.name, " of ", entry.shape(), '\n');
  }
  return lines;
}

// Throws on all ranks unless they all pass the same text. The message quotes the first line that
// differs.
inline void require_same(Channel& channel, const std::string& mine) {
  std::string first = mine;
  channel.broadcast(first);
  int differing_rank = first == mine ? channel.size() : channel.rank();
  channel.all_reduce(std::span{&differing_rank, 1}, MPI_MIN);
  if (differing_rank == channel.size()) return;

  std::string other = mine;
  channel.broadcast(other, differing_rank);
  const auto same = std::mismatch(first.begin(), first.end(), other.begin(), other.end()).first;
  const std::size_t begin = std::string_view{first.begin(), same}.rfind('\n') + 1;
  const auto line = [&](const std::string& all) {
    return begin < all.size() ? all.substr(begin, all.find('\n', begin) - begin) : "nothing more";
  };
  fail("the ranks differ: rank 0 has ", line(first), ", but rank ", differing_rank, " has ",
       line(other));
}

template <concepts::Device D, concepts::Scalar T>
class MpiLink : public Link<D> {
 public:
  // `policy` is the policy's name and settings as text, which `align` compares among the ranks.
  MpiLink(WorldRef world, const ModelRef<D, T>& model, std::string policy)
      : model_(model), world_(std::move(world)), policy_(std::move(policy)) {}

  int rank() const override { return channel().rank(); }
  int size() const override { return channel().size(); }

  void require_same(const std::string& lines) override { mpi::require_same(channel(), lines); }

  // Throws on all ranks unless they have the same policy, `settings` and network. It then gives
  // every rank the weights, buffers, seed and stored names (of columns and classes) of rank 0.
  void align(std::string_view settings) override {
    require_same(text(policy_, '\n', settings, '\n', describe_network(model_->graph())));
    copy_state_from_rank_0();
    broadcast_names();
  }

  void broadcast_names() override { detail::broadcast_names(model_->names, *this); }

  // All-reduces `values` in place. If any rank passes an error, it throws on all ranks.
  void sum(std::span<double> values, const std::exception_ptr& error) override {
    message_.assign(values.begin(), values.end());
    all_reduce_message(error);
    std::copy_n(message_.begin(), values.size(), values.begin());
  }

  void broadcast(std::string& words) override { channel().broadcast(words); }
  void broadcast(std::span<std::byte> bytes) override { channel().broadcast(bytes); }

 protected:
  Channel& channel() const { return channel_of(*world_); }
  State<D>& state() const { return model_->state; }

  // Overwrites this rank's seed, parameters and buffers with those of rank 0.
  void copy_state_from_rank_0() {
    state().pending_steps.synchronize();
    channel().broadcast(bytes_of(model_->seed));
    for (Storage<D>* storage : {&state().parameters, &state().buffers}) {
      channel().broadcast(rank() == 0 ? staging_.download(*storage)
                                      : staging_.receive_buffer(*storage));
      if (rank() != 0) staging_.upload(*storage);
    }
    ++state().version;
  }

  // All-reduces `message_`, or throws on all ranks if any passes an error. The error flag is
  // appended as one more element, so it costs no extra collective.
  void all_reduce_message(const std::exception_ptr& error) {
    message_.push_back(error ? 1 : 0);
    channel().all_reduce(std::span{message_});
    if (message_.back() > 0) channel().throw_on_all_ranks(error);
  }

  ModelRef<D, T> model_;
  HostStaging<D> staging_;
  // The values of the next all-reduce are collected here. The vector is reused to avoid allocating.
  std::vector<double> message_;

 private:
  WorldRef world_;
  std::string policy_;
};

}  // namespace lamina::inline LAMINA_ISA::detail::mpi
