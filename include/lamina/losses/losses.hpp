// Includes every built-in loss. loss.hpp explains how a loss is written.
#pragma once

#include "lamina/losses/binary_cross_entropy.hpp"
#include "lamina/losses/cross_entropy.hpp"
#include "lamina/losses/elementwise.hpp"
#include "lamina/losses/function_loss.hpp"
#include "lamina/losses/mse.hpp"
#include "lamina/losses/multi_margin.hpp"
#include "lamina/losses/robust.hpp"
