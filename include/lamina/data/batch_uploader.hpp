// Brings each batch to the device that the model is on.
#pragma once

#include <array>
#include <cstddef>
#include <utility>
#include <vector>

#include "lamina/backend/backend.hpp"
#include "lamina/data/raw_batch.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// `upload` returns the batch on the device D, and the result is valid until the next call. This is
// the CPU's version, which has nothing to copy.
template <concepts::Device D>
class BatchUploader {
 public:
  RawBatch upload(const RawBatch& batch) const { return batch; }
};

// A GPU's version is double-buffered, so one batch is uploaded while the device works on the one
// before it. Tensors that are on the device already stay where they are.
template <concepts::Device D>
  requires Asynchronous<D>
class BatchUploader<D> {
  using Time = Timeline<D>;

  struct StagingBuffer {
    Storage<typename Time::Host> host;
    Storage<D> device;
    // This event follows the copy, after which `host` may be overwritten.
    typename Time::Event sent;
    // This event follows the work on the batch, after which `device` may be overwritten.
    typename Time::Event free;
  };

 public:
  RawBatch upload(const RawBatch& batch) {
    tensors_.assign(batch.inputs.begin(), batch.inputs.end());
    tensors_.insert(tensors_.end(), batch.targets.begin(), batch.targets.end());
    std::size_t bytes = 0;
    for (const RawTensor& tensor : tensors_) bytes += tensor.on_host ? aligned(tensor.bytes()) : 0;
    if (bytes == 0) return batch;

    StagingBuffer& buffer = next_buffer(bytes);
    std::size_t offset = 0;
    for (RawTensor& tensor : tensors_) {
      if (!tensor.on_host) continue;
      Memory<Cpu>::copy(buffer.host.data() + offset, tensor.data, tensor.bytes());
      tensor.data = buffer.device.data() + offset;
      tensor.on_host = false;
      offset += aligned(tensor.bytes());
    }
    Time::send_ahead(buffer.device.data(), buffer.host.data(), bytes, buffer.free, buffer.sent);
    const RawTensors all{tensors_};
    return RawBatch{all.first(batch.inputs.size()), all.last(batch.targets.size())};
  }

 private:
  StagingBuffer& next_buffer(std::size_t bytes) {
    // All the work on the previous batch has been queued by the time that the next one arrives.
    buffers_[current_].free.record();
    current_ = 1 - current_;
    StagingBuffer& buffer = buffers_[current_];
    buffer.sent.wait();
    buffer.host.reserve(bytes);
    if (bytes > buffer.device.bytes()) {
      buffer.device = Storage<D>{};
      Storage<D> larger{bytes};
      // New memory may still be in use by the work that has been queued so far.
      buffer.free.record();
      buffer.device = std::move(larger);
    }
    return buffer;
  }

  std::array<StagingBuffer, 2> buffers_;
  std::size_t current_ = 0;
  std::vector<RawTensor> tensors_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
