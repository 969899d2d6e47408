// Declares the backend interface for an asynchronous device such as a GPU, on which the host queues
// work and goes on without waiting for it.
#pragma once

#include "lamina/core/device.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// An asynchronous device specialises this with the following members, and the CPU leaves it empty.
// Of the functions, only `Event::wait` waits for the device.
// - `Lock` stops other threads from queueing work for as long as it exists.
// - `Host` is a device tag for pinned host memory, which can be copied in the background.
// - send(to, host, bytes) copies from pinned memory, in order with the other queued work.
// - receive(host, from, bytes) copies to pinned memory in the same way.
// - send_ahead(to, host, bytes, free, sent) copies from pinned memory concurrently with the queued
//   work. The copy starts after the event `free`, and then records the event `sent`. Work that is
//   queued later waits for it.
// - `Transfers` collects calls of copy(to, from, bytes), zero(to, bytes) and send(to, host, bytes)
//   that do not depend on each other, and its launch() queues them together.
// - `Event` has record(), which marks the current end of the queue, and wait(), which blocks until
//   the device has reached that mark.
// - Graph{work} captures what work() queues as a graph, which replay() launches as one unit.
template <concepts::Device D>
struct Timeline {};

// A device is asynchronous if it specialises `Timeline`.
template <class D>
concept Asynchronous = requires { typename Timeline<D>::Event; };

// An asynchronous device specialises this with the two kernels that end a training step.
// - check(check, gradients, size) reduces the gradients, which are whole cache lines, with
//   `Check::Reducer`. One thread passes the result and what `check.read()` returned to
//   `check.decide`, and then all the threads of a block call `check.conclude`.
// - update(update, ranges, arrays...) applies `update.functor()` to these ranges of the arrays, as
//   `for_each` would, if `update.is_due()`.
template <concepts::Device D>
struct StepKernels;

// A GPU specialises this in a program that is built with MPI and NCCL. It all-reduces device memory
// among processes.
// - make_id() returns an `Id`, which every rank then passes to start(id, rank, size).
// - address() returns an `Address` that tells this GPU from the others on its host.
// - all_reduce(values, count) queues a sum in place, which starts after the work that is queued
//   so far. `std::uint16_t` stands for bfloat16. Only after join() does later work wait for it.
// - wait(poll_until) waits for the work that has been joined, unless that is being captured. It
//   passes `poll_until` a function that returns whether the work has finished.
// - close() frees the resources. It waits for the host's other ranks, and for every graph with an
//   all-reduce to be destroyed, so the destructor does not call it.
template <concepts::Device D>
class Nccl {};

template <class D>
concept HasNccl = requires { typename Nccl<D>::Id; };

}  // namespace lamina::inline LAMINA_ISA::detail
