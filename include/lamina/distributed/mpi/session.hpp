// Starts MPI for the process, and ends it at exit.
#pragma once

#include <mpi.h>

#include <cstdio>
#include <cstdlib>
#include <iostream>

#include "lamina/core/error.hpp"
#include "lamina/core/platform/process_state.hpp"
#include "lamina/core/platform/shared_library.hpp"

namespace lamina::inline LAMINA_ISA::detail::mpi {

inline void flush_output() {
  std::cout.flush();
  std::fflush(nullptr);
}

// MPI_Finalize waits for every rank, so after a failure it would wait for ever, and MPI_Abort in a
// destructor would end the process before any handler could print the exception. Both wait for
// exit.
struct Session {
  static lamina_process::MpiSession& instance() { return lamina_process::mpi_session; }

  static bool finalised() {
    int flag = 0;
    MPI_Finalized(&flag);
    return flag != 0;
  }

  // Starts MPI if that is allowed and the user has not.
  static void join(bool may_start) {
    if (finalised()) fail("MpiWorld cannot start after MPI_Finalize");
    int started = 0;
    MPI_Initialized(&started);
    if (started == 0) {
      if (!may_start) fail("MpiWorld needs MPI_Init to be called before it adopts a communicator");
      int provided = 0;
      MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
      instance().ours = true;
    }
    if (instance().has_exit_handler) return;
    keep_loaded(end);  // or dlclose would call it
    if (std::atexit(end) != 0) fail("cannot register an exit handler");
    instance().has_exit_handler = true;
  }

  // If a world is still open, exit was called in mid-run. The launcher ends the others once it sees
  // a rank leave without finalising.
  static void end() {
    if (finalised()) return;
    flush_output();
    if (instance().failed) MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    if (instance().ours && instance().open_worlds == 0) MPI_Finalize();
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail::mpi
