// Brings batches to a model's device.
#pragma once

#include <array>
#include <cstddef>
#include <utility>

#include "lamina/backend/backend.hpp"
#include "lamina/core/input.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <concepts::Tensor X, concepts::Device D>
using ViewOn = View<Batched<RowOf<typename X::Shape>>, D, const typename X::Element>;

// deliver(x, y) gives views of a batch on the device. They last until the next call.
template <concepts::Device D>
class BatchUploader {
 public:
  template <concepts::Tensors X, concepts::Tensors Y>
  auto deliver(const X& x, const Y& y) const {
    const auto see = []<class... Each>(const Each&... each) {
      return pack(ViewOn<Each, D>{each.data(), each.extent(0)}...);
    };
    return std::pair{unpack(x, see), unpack(y, see)};
  }
};

// There are two bays, so one batch is uploaded while the device works on the one before.
template <concepts::Device D>
  requires Asynchronous<D>
class BatchUploader<D> {
  using Time = Timeline<D>;

  struct Bay {
    Storage<typename Time::Host> host;
    Storage<D> device;
    typename Time::Event sent;
    typename Time::Event free;
    std::size_t used = 0;
  };

 public:
  template <concepts::Tensors X, concepts::Tensors Y>
  auto deliver(const X& x, const Y& y) {
    const auto measure = [](const auto&... each) { return (bytes_to_upload(each) + ...); };
    const std::size_t bytes = unpack(x, measure) + unpack(y, measure);
    Bay& bay = bytes > 0 ? open(bytes) : bays_[turn_];
    const auto load = [&](const auto&... each) { return pack(stow(each, bay)...); };
    std::pair views{unpack(x, load), unpack(y, load)};
    if (bytes > 0) Time::send_ahead(bay.device.data(), bay.host.data(), bytes, bay.free, bay.sent);
    return views;
  }

 private:
  template <concepts::Tensor X>
  static std::size_t bytes_to_upload(const X& x) {
    return all_on<X, D> ? 0 : aligned(sizeof(typename X::Element) * to_size(x.size()));
  }

  Bay& open(std::size_t bytes) {
    bays_[turn_].free.record();  // all the work on the last batch has been queued by now
    turn_ = 1 - turn_;
    Bay& bay = bays_[turn_];
    bay.sent.wait();
    bay.host.reserve(bytes);
    bay.device.reserve(bytes);
    bay.used = 0;
    return bay;
  }

  template <concepts::Tensor X, concepts::Element E = typename X::Element>
  static ViewOn<X, D> stow(const X& x, Bay& bay) {
    if (all_on<X, D> || x.size() == 0) return {x.data(), x.extent(0)};
    const std::size_t offset = std::exchange(bay.used, bay.used + bytes_to_upload(x));
    Memory<Cpu>::copy(bay.host.data() + offset, x.data(), sizeof(E) * to_size(x.size()));
    return {bay.device.template as<E>() + offset / sizeof(E), x.extent(0)};
  }

  std::array<Bay, 2> bays_;
  std::size_t turn_ = 0;
};

}  // namespace lamina::inline LAMINA_ISA::detail
