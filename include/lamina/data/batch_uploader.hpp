// Defines `BatchUploader`, which puts each batch on the model's device during training and
// evaluation.
#pragma once

#include <array>
#include <cstddef>
#include <utility>

#include "lamina/backend/backend.hpp"
#include "lamina/core/input.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <concepts::Tensor X, concepts::Device D>
using ViewOn = View<Batched<RowOf<typename X::Shape>>, D, const typename X::Element>;

// `deliver(x, y)` returns a pair with read-only views, on the device `D`, of a batch's inputs and
// targets. They are valid until the next call. This primary template is for the CPU, where nothing
// needs to be copied.
template <concepts::Device D>
class BatchUploader {
 public:
  template <concepts::Tensors X, concepts::Tensors Y>
  auto deliver(const X& x, const Y& y) const {
    const auto view_all = []<class... Ts>(const Ts&... tensors) {
      return pack(ViewOn<Ts, D>{tensors.data(), tensors.extent(0)}...);
    };
    return std::pair{unpack(x, view_all), unpack(y, view_all)};
  }
};

// This specialisation is for a GPU. It is double-buffered, so one batch is uploaded on a side
// stream while the GPU works on the previous one. Tensors that are on the GPU already are not
// copied.
template <concepts::Device D>
  requires Asynchronous<D>
class BatchUploader<D> {
  using DeviceTimeline = Timeline<D>;

  // Holds one batch, first in pinned host memory and then on the device.
  struct StagingBuffer {
    Storage<typename DeviceTimeline::Host> host;
    Storage<D> device;
    // This event fires when the upload has finished, after which `host` may be overwritten.
    typename DeviceTimeline::Event uploaded;
    // This event fires when the GPU has finished with the batch, after which `device` may be
    // overwritten.
    typename DeviceTimeline::Event consumed;
    std::size_t used = 0;
  };

 public:
  template <concepts::Tensors X, concepts::Tensors Y>
  auto deliver(const X& x, const Y& y) {
    const auto count_bytes = [](const auto&... tensors) {
      return (bytes_to_upload(tensors) + ...);
    };
    const std::size_t bytes = unpack(x, count_bytes) + unpack(y, count_bytes);
    StagingBuffer& buffer = bytes > 0 ? switch_buffer(bytes) : buffers_[current_];
    const auto stage_all = [&](const auto&... tensors) { return pack(stage(tensors, buffer)...); };
    std::pair views{unpack(x, stage_all), unpack(y, stage_all)};
    if (bytes > 0) {
      DeviceTimeline::send_ahead(buffer.device.data(), buffer.host.data(), bytes, buffer.consumed,
                                 buffer.uploaded);
    }
    return views;
  }

 private:
  template <concepts::Tensor X>
  static std::size_t bytes_to_upload(const X& x) {
    return all_on<X, D> ? 0 : aligned(sizeof(typename X::Element) * to_size(x.size()));
  }

  // Switches to the other buffer, waits until its previous upload has finished, and makes room for
  // `bytes` in it.
  StagingBuffer& switch_buffer(std::size_t bytes) {
    // The caller has queued all its work on the previous batch by this point.
    buffers_[current_].consumed.record();
    current_ = 1 - current_;
    StagingBuffer& buffer = buffers_[current_];
    buffer.uploaded.wait();
    buffer.host.reserve(bytes);
    buffer.device.reserve(bytes);
    buffer.used = 0;
    return buffer;
  }

  // Copies `x` into the buffer's host memory, and returns a view of where the upload will put it.
  template <concepts::Tensor X, concepts::Element E = typename X::Element>
  static ViewOn<X, D> stage(const X& x, StagingBuffer& buffer) {
    if (all_on<X, D> || x.size() == 0) return {x.data(), x.extent(0)};
    const std::size_t offset = std::exchange(buffer.used, buffer.used + bytes_to_upload(x));
    Memory<Cpu>::copy(buffer.host.data() + offset, x.data(), sizeof(E) * to_size(x.size()));
    return {buffer.device.template as<E>() + offset / sizeof(E), x.extent(0)};
  }

  std::array<StagingBuffer, 2> buffers_;
  std::size_t current_ = 0;
};

}  // namespace lamina::inline LAMINA_ISA::detail
