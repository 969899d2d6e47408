// Initialises MPI for the process when the first `MpiWorld` is made, and finalises or aborts it
// when the process exits.
#pragma once

#include <mpi.h>

#include <cstdio>
#include <cstdlib>
#include <iostream>

#include "lamina/backend/backend.hpp"
#include "lamina/core/error.hpp"
#include "lamina/core/platform/process_state.hpp"
#include "lamina/core/platform/shared_library.hpp"

namespace lamina::inline LAMINA_ISA::detail::mpi {

inline void flush_output() {
  std::cout.flush();
  std::fflush(nullptr);
}

// Manages MPI's lifetime, which is one for the whole process.
//
// MPI is shut down in an exit handler, not in a world's destructor. MPI_Finalize waits for every
// rank, so after a failure it would hang. MPI_Abort in a destructor would end the process during
// stack unwinding, before a `catch` block could print the exception.
struct Session {
  static lamina_process::MpiSession& instance() { return lamina_process::mpi_session; }

  static bool finalised() {
    int flag = 0;
    MPI_Finalized(&flag);
    return flag != 0;
  }

  // Initialises MPI unless it is running already, and registers the exit handler. Throws if MPI has
  // been finalised, if it is not running and `may_start` is false, or if this thread may not call
  // it.
  static void ensure_started(bool may_start) {
    if (finalised()) fail("MpiWorld cannot start after MPI_Finalize");
    int started = 0;
    MPI_Initialized(&started);
    if (started == 0) {
      if (!may_start) fail("MpiWorld needs MPI_Init to be called before it adopts a communicator");
      int provided = 0;
      MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
      instance().initialised_by_lamina = true;
    }
    if (!instance().has_exit_handler) register_exit_handler();
    check_thread_level();
  }

  static void register_exit_handler() {
#if defined(LAMINA_WITH_CUDA)
    // CUDA registers its exit handlers at its first call, and they run in reverse order. This call
    // makes MPI end before CUDA does, since a CUDA-aware MPI uses CUDA in MPI_Finalize.
    cuda_device_count();
#endif
    // If this code is in a shared library, dlclose would otherwise run the handler early.
    keep_loaded(at_exit);
    if (std::atexit(at_exit) != 0) fail("cannot register an exit handler");
    instance().has_exit_handler = true;
  }

  // Lamina's other threads never call MPI, so it needs MPI_THREAD_FUNNELED. A program's own call of
  // MPI_Init may ask for less, which is accepted because Open MPI and MPICH treat the two alike.
  static void check_thread_level() {
    int level = 0;
    int is_main = 0;
    MPI_Query_thread(&level);
    MPI_Is_thread_main(&is_main);
    if (level < MPI_THREAD_FUNNELED && instance().initialised_by_lamina) {
      fail("MpiWorld needs an MPI library that allows threads (MPI_THREAD_FUNNELED)");
    }
    if (level < MPI_THREAD_SERIALIZED && is_main == 0) {
      fail(
          "MpiWorld must be made on the thread that initialised MPI, unless that thread asked for "
          "MPI_THREAD_SERIALIZED or more");
    }
  }

  // The exit handler aborts the job if a world was destroyed by an exception, and otherwise
  // finalises MPI if Lamina initialised it. If a world is still open, `exit` was called in the
  // middle of a run, and MPI is left unfinalised: the launcher sees that and ends the other ranks.
  static void at_exit() {
    if (finalised()) return;
    flush_output();
    if (instance().failed) MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    if (instance().initialised_by_lamina && instance().open_worlds == 0) MPI_Finalize();
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail::mpi
