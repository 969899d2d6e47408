// Divides a host's cores and GPUs among the ranks that run on it, so that their threads do not
// compete for cores. `MpiWorld`'s constructor calls `share_host`.
//
// A `Cores` has one entry for each core, which is 1 if the core is in the set and 0 if it is not.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <initializer_list>
#include <numeric>
#include <string>

#include "lamina/backend/backend.hpp"
#include "lamina/core/platform/affinity.hpp"
#include "lamina/core/platform/parent_process.hpp"
#include "lamina/core/threads.hpp"
#include "lamina/distributed/mpi/session.hpp"

namespace lamina::inline LAMINA_ISA::detail::mpi {

inline int count_of(const Cores& cores) { return std::accumulate(cores.begin(), cores.end(), 0); }

// Returns how many cores this rank gets, rounded down, if each core in `mine` is divided equally
// among the ranks that may run on it.
inline int fair_share(const Cores& mine, const Cores& ranks_per_core) {
  double share = 0;
  for (std::size_t core = 0; core < mine.size(); ++core) {
    if (mine[core] != 0) share += 1.0 / ranks_per_core[core];
  }
  return static_cast<int>(share + 1e-6);
}

inline bool is_set(const char* variable) { return std::getenv(variable) != nullptr; }

// Returns the value of the first of these environment variables that is set, or else `otherwise`.
inline int int_from_environment(std::initializer_list<const char*> names, int otherwise) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name))
      return static_cast<int>(std::strtol(value, nullptr, 10));
  }
  return otherwise;
}

// Returns whether this rank can see that the user told Open MPI or OpenMP where it should run.
inline bool sees_chosen_binding() {
  const auto variables = {"OMPI_MCA_hwloc_base_binding_policy",
                          "OMPI_MCA_hwloc_base_cpu_list",
                          "OMPI_MCA_hwloc_base_cpu_set",
                          "OMPI_MCA_rmaps_base_mapping_policy",
                          "OMPI_MCA_rmaps_rank_file_path",
                          "OMPI_MCA_orte_rankfile",
                          "PRTE_MCA_hwloc_default_binding_policy",
                          "PRTE_MCA_hwloc_default_cpu_list",
                          "PRTE_MCA_rmaps_default_mapping_policy",
                          "OMP_PLACES",
                          "OMP_PROC_BIND"};
  if (std::any_of(variables.begin(), variables.end(), is_set)) return true;
  // Open MPI 5 does not pass its options on to the ranks, so they are read from `mpirun` itself.
  const auto options = {"-bind-to",  "-map-by",    "-cpu-list",      "-cpu-set",
                        "-rankfile", "-cpus-per-", "binding_policy", "mapping_policy"};
  for (const std::string& argument : arguments_of_parent()) {
    for (const char* option : options) {
      if (argument.find(option) != std::string::npos) return true;
    }
  }
  return false;
}

// Returns whether Open MPI has bound this rank to cores without being asked to. By default it binds
// each rank of a small job to a single core, which would leave the host's other cores idle. Every
// rank of `ranks` must call this, because only those on the host of `mpirun` can see its options.
inline bool bound_by_default(MPI_Comm ranks) {
  int chosen = sees_chosen_binding() ? 1 : 0;
  MPI_Allreduce(MPI_IN_PLACE, &chosen, 1, MPI_INT, MPI_MAX, ranks);
  return chosen == 0 && (is_set("OMPI_MCA_orte_bound_at_launch") || is_set("PRTE_LAUNCHED"));
}

// Sets this rank's thread count, unless the user has chosen one, and selects its GPU. It also
// undoes a default binding that gives the rank too few cores. Every rank of `ranks` must call it.
inline void share_host(MPI_Comm ranks) {
  MPI_Comm host = MPI_COMM_NULL;
  MPI_Comm_split_type(ranks, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
  int local_rank = 0;
  int local_size = 1;
  MPI_Comm_rank(host, &local_rank);
  MPI_Comm_size(host, &local_size);
  // A user's communicator may hold only some of the host's ranks, so the launcher's count is used
  // if it is larger.
  const int host_size = (std::max)(
      local_size, int_from_environment({"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"}, 1));
  if (host_size > local_size)
    local_rank =
        int_from_environment({"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID"}, local_rank);

  const Cores launcher_cores = allowed_cores(/*of_parent=*/true);
  const int even_share = count_of(launcher_cores) / host_size;
  const int chosen = lamina_process::chosen_threads;
  const int wanted = chosen > 0 ? chosen : threads_in_environment();
  if (bound_by_default(ranks) && count_of(allowed_cores()) < (wanted > 0 ? wanted : even_share)) {
    allow_cores(launcher_cores);
  }
  const Cores mine = allowed_cores();
  Cores ranks_per_core = mine;
  MPI_Allreduce(MPI_IN_PLACE, ranks_per_core.data(), static_cast<int>(ranks_per_core.size()),
                MPI_INT, MPI_SUM, host);
  MPI_Comm_free(&host);

  int threads = (std::min)(fair_share(mine, ranks_per_core), cpu_quota() / host_size);
  if (host_size > local_size) threads = (std::min)(threads, even_share);
  if (wanted <= 0) set_num_threads((std::max)(threads, 1));
#if defined(LAMINA_WITH_CUDA)
  take_gpu(local_rank);
#endif
}

}  // namespace lamina::inline LAMINA_ISA::detail::mpi
