// Shares a host's cores and GPUs among the ranks on it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <initializer_list>
#include <numeric>

#include "lamina/backend/backend.hpp"
#include "lamina/core/platform/affinity.hpp"
#include "lamina/core/threads.hpp"
#include "lamina/distributed/mpi/session.hpp"

namespace lamina::inline LAMINA_ISA::detail::mpi {

inline int count_of(const Cores& cores) { return std::accumulate(cores.begin(), cores.end(), 0); }

// Each core goes in equal parts to the ranks that may run on it, whose number `users` gives.
inline int fair_share(const Cores& mine, const Cores& users) {
  double share = 0;
  for (std::size_t core = 0; core < mine.size(); ++core) {
    if (mine[core] != 0) share += 1.0 / users[core];
  }
  return static_cast<int>(share + 1e-6);
}

// The first of these variables that is set, as a number.
inline int from_launcher(std::initializer_list<const char*> names, int otherwise) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name))
      return static_cast<int>(std::strtol(value, nullptr, 10));
  }
  return otherwise;
}

// Unless it is told otherwise, Open MPI ties each rank of a small job to one core, which would
// leave the host's others idle.
inline bool bound_by_default() {
  const auto set = [](const char* name) { return std::getenv(name) != nullptr; };
  const auto choices = {"OMPI_MCA_hwloc_base_binding_policy",
                        "OMPI_MCA_hwloc_base_cpu_list",
                        "OMPI_MCA_hwloc_base_cpu_set",
                        "OMPI_MCA_rmaps_base_mapping_policy",
                        "OMPI_MCA_rmaps_rank_file_path",
                        "OMPI_MCA_orte_rankfile",
                        "OMP_PLACES",
                        "OMP_PROC_BIND"};
  return set("OMPI_MCA_orte_bound_at_launch") && std::none_of(choices.begin(), choices.end(), set);
}

// Every rank of `ranks` calls it.
inline void share_host(MPI_Comm ranks) {
  MPI_Comm host = MPI_COMM_NULL;
  MPI_Comm_split_type(ranks, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
  int place = 0;
  int here = 1;
  MPI_Comm_rank(host, &place);
  MPI_Comm_size(host, &here);
  // An adopted communicator may have only some of the host's ranks.
  const int all =
      (std::max)(here, from_launcher({"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"}, 1));
  if (all > here) place = from_launcher({"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID"}, place);

  const Cores launchers = allowed_cores(/*of_parent=*/true);
  const int even_share = count_of(launchers) / all;
  const int chosen = lamina_process::chosen_threads;
  const int wanted = chosen > 0 ? chosen : threads_in_environment();
  if (bound_by_default() && count_of(allowed_cores()) < (wanted > 0 ? wanted : even_share)) {
    allow_cores(launchers);
  }
  const Cores mine = allowed_cores();
  Cores users = mine;
  MPI_Allreduce(MPI_IN_PLACE, users.data(), static_cast<int>(users.size()), MPI_INT, MPI_SUM, host);
  MPI_Comm_free(&host);

  int threads = (std::min)(fair_share(mine, users), cpu_quota() / all);
  if (all > here) threads = (std::min)(threads, even_share);
  if (wanted <= 0) set_num_threads((std::max)(threads, 1));
#if defined(LAMINA_WITH_CUDA)
  take_gpu(place);
#endif
}

}  // namespace lamina::inline LAMINA_ISA::detail::mpi
