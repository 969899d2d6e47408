// The part of the device seam for a device that runs behind the host.
#pragma once

#include "lamina/core/device.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// The order of a device's work. None of this waits unless it says so.
//   Lock                        keeps other threads' work out while it lives
//   Host                        a "device" for host memory that is copied in the background
//   send(to, host, bytes)       copies from that memory, in order with the work
//   receive(host, from, bytes)  copies to it
//   send_ahead(to, host, bytes, free, sent)
//                               copies beside the work once the event `free` has happened,
//                               then records `sent`; later work waits for it
//   Event                       record() marks a point in the work, and wait() waits for it
//   Recording{work}             notes what `work` queues, for replay() to queue as one piece
template <concepts::Device D>
struct Timeline {};

template <class D>
concept Asynchronous = requires { typename Timeline<D>::Event; };

}  // namespace lamina::inline LAMINA_ISA::detail
