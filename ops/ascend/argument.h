// An operand as the chip wants it, and CANN's description of one.
#pragma once

#include <array>
#include <functional>
#include <memory>

#include "ops/ascend/acl.h"
#include "ops/spec/tensor.h"

namespace oea::ascend {

struct Argument {
  // What the bytes have to do with the first source.
  enum Kind {
    verbatim,  // they are the same, so a value that is on the device stays there
    as_int8,   // they are its codes as signed bytes, which every product that reads it can share
    derived,
  };
  static constexpr int64_t kChanging = -2;

  Type type = Type::none;
  Shape shape;
  bool nz = false;
  Kind kind = derived;
  std::array<int, 2> sources{-1, -1};  // the input slots that fill() reads
  int64_t part = kChanging;            // of constant sources, equal parts have equal bytes in every run
  std::function<void(Inputs inputs, void* bytes)> fill = {};  // not needed when verbatim

  explicit operator bool() const { return type != Type::none; }
  Shape storage() const;
  size_t bytes() const { return Tensor{type, storage()}.bytes(); }
};

// Input `slot`, unchanged but for its shape.
Argument reshaped(Inputs inputs, int slot, const Shape& shape);

acl::DataType acl_type(Type type);

using Descriptor = std::unique_ptr<acl::Tensor, acl::Status (*)(const acl::Tensor*)>;

// Null for an absent argument.
Descriptor describe(const Argument& argument, void* device);

}  // namespace oea::ascend
