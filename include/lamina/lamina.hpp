// Lamina is a deep learning toolkit for C++20 in which a network is a type. This header includes
// all of it, and is the only one that a program should include.
#pragma once

// This header must come first. It hides other libraries' macros, such as `min` and `max`, until
// restore_macros.hpp brings them back at the end.
#include "lamina/core/platform/hide_macros.hpp"

// These are the parts of the library.
#include "lamina/core/build_info.hpp"
#include "lamina/core/version.hpp"
#include "lamina/data/data.hpp"
#include "lamina/io/io.hpp"
#include "lamina/io/terminal/progress_meter.hpp"
#include "lamina/layers/layers.hpp"
#include "lamina/losses/losses.hpp"
#include "lamina/model/check_gradients.hpp"
#include "lamina/model/initialisers.hpp"
#include "lamina/model/model.hpp"
#include "lamina/model/named.hpp"
#include "lamina/model/profile.hpp"
#include "lamina/network/composition.hpp"
#include "lamina/network/graph.hpp"
#include "lamina/network/layer_call.hpp"
#include "lamina/network/layer_with_state.hpp"
#include "lamina/network/transformer.hpp"
#include "lamina/ops/ops.hpp"
#include "lamina/optim/adadelta.hpp"
#include "lamina/optim/adagrad.hpp"
#include "lamina/optim/adam.hpp"
#include "lamina/optim/rmsprop.hpp"
#include "lamina/optim/sgd.hpp"
#include "lamina/sweep/sweep.hpp"
#include "lamina/trace/functions/functions.hpp"
#include "lamina/trace/grad.hpp"
#include "lamina/train/averaging.hpp"
#include "lamina/train/callbacks/callbacks.hpp"
#include "lamina/train/callbacks/csv_log.hpp"
#include "lamina/train/callbacks/curves.hpp"
#include "lamina/train/callbacks/progress_bar.hpp"
#include "lamina/train/callbacks/tensorboard.hpp"
#include "lamina/train/schedules/schedules.hpp"
#include "lamina/train/trainer.hpp"

// These come after the layers, so that a compile error in a layer has a short list of includes.
#include "lamina/generate/generator.hpp"
#include "lamina/generate/predictor.hpp"
#include "lamina/generate/sampler.hpp"

#if defined(LAMINA_WITH_MPI)
#include "lamina/distributed/mpi/average.hpp"
#include "lamina/distributed/mpi/parameter_server.hpp"
#include "lamina/sweep/mpi.hpp"
#endif

#include "lamina/core/platform/restore_macros.hpp"
