// Includes every built-in learning rate schedule. scheduling.hpp explains how they work.
#pragma once

#include "lamina/train/schedules/cyclic_schedules.hpp"
#include "lamina/train/schedules/factor_schedules.hpp"
#include "lamina/train/schedules/plateau_schedule.hpp"
