// Files in and out. This folder has Lamina's own files, which are all safetensors: weights and
// checkpoints. Each other family of formats has a subfolder, and file/ has what they share.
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
