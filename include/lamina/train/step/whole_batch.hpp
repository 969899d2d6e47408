// The outputs and targets of all the micro-batches and ranks, for a loss that couples samples.
#pragma once

#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>

#include "lamina/backend/backend.hpp"
#include "lamina/core/input.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// It lays out a batch with the fields of Outputs and of Targets in memory that it is lent.
template <concepts::Device D, concepts::Tensors Outputs, concepts::Tensors Targets>
class WholeBatch {
 public:
  WholeBatch(Storage<D>& memory, Index samples) : memory_(memory), samples_(samples) {}

  std::size_t bytes() const {
    Workspace counting;
    lay_out(counting);
    return counting.used();
  }

  // Every sample starts as zeros.
  void clear() {
    memory_.reserve(bytes());
    Memory<D>::zero(memory_.data(), bytes());
  }

  // The outputs and the targets, as a pair.
  auto views() const {
    Workspace room{memory_.data()};
    return lay_out(room);
  }

  // Stores consecutive samples, which are on the device.
  void store(Index first_sample, const concepts::Tensors auto& outputs,
             const concepts::Tensors auto& targets) {
    const auto copy_rows = [&](const auto& from, const auto& to) {
      const auto rows = to.slice(first_sample, first_sample + from.extent(0));
      Memory<D>::copy(rows.data(), from.data(), sizeof(*from.data()) * to_size(from.size()));
    };
    const auto all = views();
    for_each_pair(outputs, all.first, copy_rows);
    for_each_pair(targets, all.second, copy_rows);
  }

 private:
  template <concepts::Tensor X>
  auto take(Workspace& room, std::type_identity<X> /*kind*/) const {
    using Row = RowOf<typename X::Shape>;
    using E = typename X::Element;
    return View<Batched<Row>, D, E>{room.take<E>(samples_ * Row::size), samples_};
  }
  template <concepts::Tensor... X>
  auto take(Workspace& room, std::type_identity<std::tuple<X...>> /*kinds*/) const {
    return std::tuple{take(room, std::type_identity<X>{})...};
  }

  auto lay_out(Workspace& room) const {
    const auto outputs = take(room, std::type_identity<Outputs>{});
    return std::pair{outputs, take(room, std::type_identity<Targets>{})};
  }

  Storage<D>& memory_;
  Index samples_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
