// Files in and out.
#pragma once

#include "lamina/io/cifar.hpp"
#include "lamina/io/csv.hpp"
#include "lamina/io/image_folder.hpp"
#include "lamina/io/mnist.hpp"
#include "lamina/io/npy.hpp"
#include "lamina/io/safetensors_file.hpp"
#include "lamina/io/text_file.hpp"
#include "lamina/io/weights.hpp"
