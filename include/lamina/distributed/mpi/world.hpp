#pragma once

#include "lamina/core/tracked.hpp"
#include "lamina/distributed/mpi/channel.hpp"
#include "lamina/distributed/mpi/host.hpp"

namespace lamina::inline LAMINA_ISA {

class MpiWorld;

namespace detail::mpi {

using WorldRef = TrackedRef<const MpiWorld>;

inline Channel& channel_of(const MpiWorld& world);
inline WorldRef refer_to(const MpiWorld& world);

}  // namespace detail::mpi

/// The processes of a job. Make one on every rank, before any model, and use it from that thread.
/// It shares the host's cores among its ranks, unless a thread count was chosen, and gives each its
/// own GPU. If a rank leaves it while another needs that rank, or by an exception, the job ends.
class MpiWorld {
 public:
  /// All the ranks that `mpirun` started, or this process alone without it. It starts MPI unless
  /// that has been done, and then ends it at exit.
  MpiWorld() : MpiWorld(MPI_COMM_WORLD, /*may_start=*/true) {}

  /// The ranks of a communicator, which stays the caller's. Throws if MPI is not running, or the
  /// communicator is null or joins two groups.
  explicit MpiWorld(MPI_Comm ranks) : MpiWorld(ranks, /*may_start=*/false) {}

  /// This process's number, from 0.
  int rank() const { return channel_.rank(); }
  /// How many processes there are.
  int size() const { return channel_.size(); }

  /// Waits for all the ranks, such as for a file that one of them writes.
  void barrier() const { channel_.barrier(); }

 private:
  friend detail::mpi::Channel& detail::mpi::channel_of(const MpiWorld& world);
  friend detail::mpi::WorldRef detail::mpi::refer_to(const MpiWorld& world);

  MpiWorld(MPI_Comm ranks, bool may_start) : channel_(checked(ranks, may_start)) {
    detail::mpi::share_host(channel_.side());
  }

  static MPI_Comm checked(MPI_Comm ranks, bool may_start) {
    detail::mpi::Session::join(may_start);
    int between_groups = 0;
    if (ranks != MPI_COMM_NULL) MPI_Comm_test_inter(ranks, &between_groups);
    if (ranks == MPI_COMM_NULL || between_groups != 0) {
      detail::fail("MpiWorld needs a communicator of one group, with this process in it");
    }
    return ranks;
  }

  mutable detail::mpi::Channel channel_;
  mutable detail::Trackable trackable_;
};

inline detail::mpi::Channel& detail::mpi::channel_of(const MpiWorld& world) {
  return world.channel_;
}

inline detail::mpi::WorldRef detail::mpi::refer_to(const MpiWorld& world) {
  return {world, world.trackable_, "the MpiWorld of this policy was destroyed"};
}

}  // namespace lamina::inline LAMINA_ISA
