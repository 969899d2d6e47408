// Includes the public readers and writers of files. Each family of formats has a subfolder:
//
//   file/         reading, atomic writing, gzip, text encodings and checksums, for all the others
//   safetensors/  the format of Lamina's own files
//   weights/      `save` and `load`
//   checkpoint/   the content of a checkpoint, and the folder that holds those of a run
//   csv/          tables of numbers
//   images/       MNIST, CIFAR, image files and folders of them
//   numpy/        npy files
//   plots/        SVG charts and PNG grids of images
//   tensorboard/  TensorBoard's event files
//   terminal/     progress bars
//
// Most functions and classes here are marked LAMINA_LAZY, which makes them templates with no
// parameters, so that a program compiles only the formats that it uses. Such a class is named with
// empty brackets, as in `JsonReader<>`. A few lazy member functions are defined outside their
// class, because `lamina::precompiled` can take only functions that are not inline out of a
// program.
#pragma once

#include "lamina/io/csv/csv.hpp"
#include "lamina/io/file/text_file.hpp"
#include "lamina/io/images/cifar.hpp"
#include "lamina/io/images/image_folder.hpp"
#include "lamina/io/images/mnist.hpp"
#include "lamina/io/numpy/npy.hpp"
#include "lamina/io/plots/image_grid.hpp"
#include "lamina/io/safetensors/safetensors_file.hpp"
#include "lamina/io/weights/weights.hpp"
