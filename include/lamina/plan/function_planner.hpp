// Declares what the planner needs from traced code, which is the functions that a user's `forward`
// calls between layers. trace/planning/ implements it. The planner reaches that only through the
// graph, so a program that traces nothing compiles none of it.
//
// The two sides exchange buffers. The planner says where each layer's output is, and asks for the
// results of traced code that a layer reads. In the backward pass the gradients go the other way.
#pragma once

#include <cstddef>
#include <memory>

#include "lamina/layers/context.hpp"

namespace lamina::inline LAMINA_ISA::detail {

class Fusion;
struct PlanBuilder;

// A Location is the buffer that holds a value, and the order of the elements in it.
struct Location {
  Slot slot = no_slot;
  Layout layout = Layout::plain;
};

// A GradientTerm says that the buffer `term` must be added to the gradient of the buffer `of`.
struct GradientTerm {
  Slot of = no_slot;
  Slot term = no_slot;
};

class FunctionPlanner {
 public:
  FunctionPlanner() = default;
  FunctionPlanner(const FunctionPlanner&) = delete;
  FunctionPlanner& operator=(const FunctionPlanner&) = delete;
  virtual ~FunctionPlanner() = default;

  // Says where an input or a layer's output is from now on.
  virtual void bind(std::size_t value, Location location) = 0;

  // Adds the operations that compute the result of a function, and returns where it is. If only
  // other functions read the value, this adds nothing and returns no slot.
  virtual Location compute(std::size_t value) = 0;

  // Derives the gradients of all the functions, once the forward pass has been planned.
  virtual void differentiate() = 0;

  // Adds backward operations of the functions that came after the first `operations` of the forward
  // pass, up to the next gradient that a layer or an input needs, and returns that. The result has
  // no slots once there is nothing more to add.
  virtual GradientTerm next_gradient(std::size_t operations) = 0;
};

// FunctionFacts describe one function node, for the code that inspects a network.
struct FunctionFacts {
  // This says that the node only gives its operand's elements another shape.
  bool is_reshape = false;
  // This says that `grad` added the node.
  bool is_derivative = false;
};

// A TracedCode holds the terms of a network's functions. It never changes once it is complete.
class TracedCode {
 public:
  TracedCode() = default;
  TracedCode(const TracedCode&) = delete;
  TracedCode& operator=(const TracedCode&) = delete;
  virtual ~TracedCode() = default;

  // Returns the planner of the functions, for one plan.
  virtual std::unique_ptr<FunctionPlanner> planner(PlanBuilder& builder,
                                                   const Fusion& fusion) const = 0;

  // Describes the function that computes `value`.
  virtual FunctionFacts describe(std::size_t value) const = 0;

  // Estimates that function's floating-point operations, for a batch of these sizes.
  virtual Index flops(std::size_t value, const Sizes& sizes) const = 0;

  // `value` has `length` time steps, which are `stride` elements apart. Returns how far apart they
  // are in one of the function's operands, or 0 if that has no such steps.
  virtual SymInt stride_in_operand(std::size_t value, std::size_t operand, const SymInt& length,
                                   const SymInt& stride) const = 0;
};

}  // namespace lamina::inline LAMINA_ISA::detail
