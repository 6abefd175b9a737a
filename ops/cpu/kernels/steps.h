// The steps of Elementwise, each as one pass over a block that lies in L1.
#pragma once

#include "ops/cpu/kernels/codecs.h"
#include "ops/cpu/kernels/epilogue.h"
#include "ops/cpu/kernels/functions.h"

namespace oea::cpu {
namespace {

template <class Function>
OEA_INLINE void unary_step(const Block& block, Function function) {
  map_block(block, [=](Floats x, int64_t, int64_t, auto) OEA_LAMBDA { return function(x); });
}

template <class Function>
OEA_INLINE void binary_step(const Block& block, const Operand& operand, Function function) {
  const float* values = static_cast<const float*>(operand.data);
  if (operand.scalar) {
    return unary_step(block, [=, y = splat(*values)](Floats x) OEA_LAMBDA { return function(x, y); });
  }
  map_block(block, [=, stride = operand.row_stride](Floats x, int64_t r, int64_t c, auto count)
                       OEA_LAMBDA { return function(x, load<Floats>(values + r * stride + c, count)); });
}

// Calls function(x, scale, zero point), whose last two vary by column at most.
template <class Function>
OEA_INLINE void affine_step(const Block& given, const Operand& scales, const Operand& zeros, Function function) {
  const Block block = given;
  for_vectors(block.columns, [&](int64_t c, auto count) OEA_LAMBDA {
    const auto read = [&](const Operand& operand) OEA_LAMBDA {
      Floats x = {};
      with_type<Type::float32, Type::int8, Type::uint8>(operand.type, [&](auto type) OEA_LAMBDA {
        constexpr Type kType = decltype(type)::value;
        using Element =
            std::conditional_t<kType == Type::float32, float, std::conditional_t<kType == Type::int8, int8_t, uint8_t>>;
        x = operand.scalar ? splat(static_cast<float>(load<Element>(operand.data)))
                           : load_as<kType>(operand.data, c, count);
      });
      return x;
    };
    const Floats scale = read(scales), zero = read(zeros);
    for (int64_t r = 0; r < block.rows; ++r) {
      const Floats x = load<Floats>(block.from + r * block.from_stride + c, count);
      store(block.to + r * block.to_stride + c, function(x, scale, zero), count);
    }
  });
}

// block.columns counts the inputs, which are twice the outputs.
void swiglu_step(const Block& given) {
  const Block block = given;
  for (int64_t r = 0; r < block.rows; ++r) {
    const float* from = block.from + r * block.from_stride;
    for_vectors(block.columns / 2, [&](int64_t c, auto count) OEA_LAMBDA {
      const int64_t left = block.columns - 2 * c;
      const Words low = left >= kLanes ? load<Words>(from + 2 * c) : load<Words>(from + 2 * c, left);
      const Words high = left >= 2 * kLanes ? load<Words>(from + 2 * c + kLanes)
                         : left > kLanes    ? load<Words>(from + 2 * c + kLanes, left - kLanes)
                                            : Words{};
      const Floats gated = silu((Floats)shuffle<Unzip<0>>(low, high)) * (Floats)shuffle<Unzip<1>>(low, high);
      store(block.to + r * block.to_stride + c, gated, count);
    });
  }
}

void step(Step::Kind kind, const Block& block, const Operand& first, const Operand& second) {
  switch (kind) {
    case Step::add:
    case Step::mask:
      return binary_step(block, first, [](Floats x, Floats y) OEA_LAMBDA { return x + y; });
    case Step::mul:
      return binary_step(block, first, [](Floats x, Floats y) OEA_LAMBDA { return x * y; });
    case Step::div:
      return binary_step(block, first, [](Floats x, Floats y) OEA_LAMBDA { return x / y; });
    case Step::relu:
      return unary_step(block, [](Floats x) OEA_LAMBDA { return relu(x); });
    case Step::gelu:
      return unary_step(block, [](Floats x) OEA_LAMBDA { return gelu(x); });
    case Step::gelu_tanh:
      return unary_step(block, [](Floats x) OEA_LAMBDA { return gelu_tanh(x); });
    case Step::silu:
      return unary_step(block, [](Floats x) OEA_LAMBDA { return silu(x); });
    case Step::swiglu:
      return swiglu_step(block);
    case Step::quantize: {
      const Floats low = splat(second.type == Type::int8 ? -128.f : 0.f), high = low + 255.f;
      return affine_step(block, first, second, [=](Floats x, Floats scale, Floats zero) OEA_LAMBDA {
        return clamp(nearest(x / scale) + zero, low, high);
      });
    }
    case Step::dequantize:
      return affine_step(block, first, second,
                         [](Floats x, Floats scale, Floats zero) OEA_LAMBDA { return (x - zero) * scale; });
    case Step::lookup:
      return unary_step(block, [table = static_cast<const float*>(first.data)](Floats x)
                                   OEA_LAMBDA { return look_up(table, (Words)nearest_int(x)); });
  }
}

}  // namespace
}  // namespace oea::cpu
