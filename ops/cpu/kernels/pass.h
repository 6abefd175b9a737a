// What follows a product's sums, and Elementwise: a few rows of a panel's width go through every stage in registers.
#pragma once

#include "ops/cpu/kernels/codecs.h"
#include "ops/cpu/kernels/functions.h"

namespace oea::cpu {
namespace {

void run_pass(const Pass& pass);

// Out of line, or the registers that `action` needs would push the values out of theirs in every pass.
template <class Action>
__attribute__((noinline)) void apart(Action action) {
  action();
}

// kRows rows of kVectors vectors. Count says how much of each vector exists, so only one vector can be partial.
template <int kRows, int kVectors, class Count>
class Patch {
 public:
  OEA_INLINE Patch(const Pass& pass, int64_t row, int64_t column, Count count)
      : pass_(pass), row_(row), column_(column), count_(count) {}

  OEA_INLINE void run() {
    read();
    if (pass_.to_type != Type::int32) {
      if (pass_.from_type == Type::int32) map([](Floats x, int, int) OEA_LAMBDA { return to_floats((Ints)x); });
      scale();
    }
    for (const BoundStep *step = pass_.steps, *end = step + pass_.step_count; step != end; ++step) {
      if (step->kind == Step::swiglu) {
        Patch copy = *this;
        return copy.finish_gated(step + 1, end);
      }
      if (step->kind == Step::quantize && step + 1 == end && pass_.to_type != Type::float32) return write_codes(*step);
      apply(*step);
    }
    write();
  }

 private:
  template <class Function>
  OEA_INLINE void map(Function function) {
    each<kRows, kVectors>([&](int r, int v) OEA_LAMBDA { x_[r][v] = function(x_[r][v], r, v); });
  }

  template <class Vector = Floats, class Element>
  OEA_INLINE Vector of_column(const Element* values, int v) const {
    return load<Vector>(values + column_ + v * kLanes, count_);
  }

  OEA_INLINE void read() {
    const int64_t stride = pass_.from_stride, start = row_ * stride + column_;
    const auto read_as = [&](auto type) OEA_LAMBDA {
      each<kRows, kVectors>([&](int r, int v) OEA_LAMBDA {
        x_[r][v] = load_as<decltype(type)::value>(pass_.from, start + r * stride + v * kLanes, count_);
      });
    };
    if (pass_.from_type == Type::int8) return read_as(Tag<Type::int8>{});
    if (pass_.from_type == Type::uint8) return read_as(Tag<Type::uint8>{});
    read_as(Tag<Type::float32>{});
    if (pass_.from_type == Type::int32) correct();
  }

  // Unsigned arithmetic, since sums may wrap on the way to a result that fits.
  OEA_INLINE void correct() {
    const auto add = [&](auto term) OEA_LAMBDA {
      map([&](Floats x, int r, int v) OEA_LAMBDA { return (Floats)((Words)x + term(r, v)); });
    };
    const auto of_row = [&](const int32_t* values, int r) OEA_LAMBDA { return (Words)splat(values[row_ + r]); };
    if (const int32_t* zeros = pass_.column_zeros) {
      add([&](int r, int v) OEA_LAMBDA { return of_row(pass_.row_terms, r) * of_column<Words>(zeros, v); });
    } else {
      add([&](int r, int) OEA_LAMBDA { return of_row(pass_.row_terms, r); });
    }
    if (const int32_t* zeros = pass_.row_zeros; zeros && pass_.one_row_zero) {
      add([&](int, int v)
              OEA_LAMBDA { return -static_cast<uint32_t>(*zeros) * of_column<Words>(pass_.column_sums, v); });
    } else if (zeros) {
      add([&](int r, int v) OEA_LAMBDA { return -of_row(zeros, r) * of_column<Words>(pass_.column_sums, v); });
    }
    if (pass_.column_bias) add([&](int, int v) OEA_LAMBDA { return of_column<Words>(pass_.column_bias, v); });
  }

  OEA_INLINE void scale() {
    const auto add = [&](const float* values) OEA_LAMBDA {
      if (values) map([&](Floats x, int, int v) OEA_LAMBDA { return x + of_column(values, v); });
    };
    add(pass_.before);
    const float *of_columns = pass_.column_scales, *of_rows = pass_.row_scales;
    if (pass_.scales_meet) {
      map([&](Floats x, int r, int v) OEA_LAMBDA { return x * (of_rows[row_ + r] * of_column(of_columns, v)); });
    } else {
      if (of_columns) map([&](Floats x, int, int v) OEA_LAMBDA { return x * of_column(of_columns, v); });
      add(pass_.between);
      if (of_rows) map([&](Floats x, int r, int) OEA_LAMBDA { return x * of_rows[row_ + r]; });
    }
    add(pass_.after);
    if (!pass_.out_offsets) return;
    map([&](Floats x, int, int v) OEA_LAMBDA {
      x = nearest(clamp(x, splat(-256.f), splat(255.f))) + of_column(pass_.out_offsets, v);
      return clamp(x, splat(-128.f), splat(127.f));
    });
  }

  template <class Function>
  OEA_INLINE void combine(const Operand& operand, Function function) {
    const float* values = static_cast<const float*>(operand.data);
    if (operand.scalar) return map([&](Floats x, int, int) OEA_LAMBDA { return function(x, splat(*values)); });
    values += (pass_.row + row_) * operand.row_stride + pass_.column;
    map([&](Floats x, int r, int v) OEA_LAMBDA { return function(x, of_column(values + r * operand.row_stride, v)); });
  }

  OEA_INLINE void read_zero_points(const Operand& operand, Floats (&zeros)[kVectors]) const {
    const auto read_as = [&](auto type, const auto* values) OEA_LAMBDA {
      if (operand.scalar) {
        side_by_side<kVectors>([&](int v) OEA_LAMBDA { zeros[v] = to_floats(splat(int32_t{*values})); });
        return;
      }
      side_by_side<kVectors>([&](int v) OEA_LAMBDA {
        zeros[v] = load_as<decltype(type)::value>(values, pass_.column + column_ + v * kLanes, count_);
      });
    };
    if (operand.type == Type::int8) return read_as(Tag<Type::int8>{}, static_cast<const int8_t*>(operand.data));
    read_as(Tag<Type::uint8>{}, static_cast<const uint8_t*>(operand.data));
  }

  OEA_INLINE void copy_to(Floats (&copy)[kRows][kVectors]) const {
    each<kRows, kVectors>([&](int r, int v) OEA_LAMBDA { copy[r][v] = x_[r][v]; });
  }

  template <class Function>
  OEA_INLINE void by_rows_apart(Function function) {
    Floats copy[kRows][kVectors];
    copy_to(copy);
    apart([&copy, function]() OEA_LAMBDA {
      for (auto& row : copy) function(row);
    });
    map([&](Floats, int r, int v) OEA_LAMBDA { return copy[r][v]; });
  }

  OEA_INLINE void divide(const Operand& operand) {
    combine(operand, [](Floats x, Floats y) OEA_LAMBDA { return x / y; });
  }

  // The ends are whole, so rounding may come after the clamp.
  OEA_INLINE void divide_and_clamp(const BoundStep& step, Floats (&zeros)[kVectors]) {
    divide(step.first);
    read_zero_points(step.second, zeros);
    const float low = step.second.type == Type::int8 ? -128.f : 0.f;
    map([&](Floats x, int, int v) OEA_LAMBDA { return clamp(x, low - zeros[v], low + 255.f - zeros[v]); });
  }

  // A last quantize rounds as it converts.
  OEA_INLINE void write_codes(const BoundStep& step) {
    Floats zeros[kVectors];
    divide_and_clamp(step, zeros);
    uint8_t* const to = static_cast<uint8_t*>(pass_.to) + row_ * pass_.to_stride + column_;
    each<kRows, kVectors>([&, stride = pass_.to_stride](int r, int v) OEA_LAMBDA {
      const Words codes = (Words)nearest_int(x_[r][v]) + (Words)nearest_int(zeros[v]);
      store(to + r * stride + v * kLanes, low_bytes((Ints)codes), count_);
    });
  }

  OEA_INLINE void apply(const BoundStep& step) {
    const auto multiply = [](Floats x, Floats y) OEA_LAMBDA { return x * y; };
    Floats zeros[kVectors];
    switch (step.kind) {
      case Step::add:
      case Step::mask:
        return combine(step.first, [](Floats x, Floats y) OEA_LAMBDA { return x + y; });
      case Step::dequantize:
        read_zero_points(step.second, zeros);
        map([&](Floats x, int, int v) OEA_LAMBDA { return x - zeros[v]; });
        [[fallthrough]];
      case Step::mul:
        return combine(step.first, multiply);
      case Step::div:
        return divide(step.first);
      case Step::quantize:
        divide_and_clamp(step, zeros);
        map([](Floats x, int, int) OEA_LAMBDA { return nearest(x); });
        if (!step.centred) map([&](Floats x, int, int v) OEA_LAMBDA { return x + zeros[v]; });
        return;
      case Step::relu:
        return map([](Floats x, int, int) OEA_LAMBDA { return relu(x); });
      case Step::gelu:
        return side_by_side<kRows>([&](int r) OEA_LAMBDA { gelu(x_[r]); });
      case Step::gelu_tanh:
        return by_rows_apart([](auto& row) OEA_LAMBDA { gelu_tanh(row); });
      case Step::silu:
        return by_rows_apart([](auto& row) OEA_LAMBDA { silu(row); });
      case Step::lookup:
        return by_rows_apart([table = static_cast<const float*>(step.first.data)](auto& row) OEA_LAMBDA {
          side_by_side<kVectors>([&](int v) OEA_LAMBDA { row[v] = look_up(table, (Words)nearest_int(row[v])); });
        });
      case Step::swiglu:
        return;
    }
  }

  // Half as many values are left, so the remaining steps are a pass of their own.
  __attribute__((noinline)) void finish_gated(const BoundStep* rest, const BoundStep* end) {
    constexpr int kHalf = (kVectors + 1) / 2;
    Floats gates[kRows * kHalf], gated[kRows * kHalf];
    each<kRows, kHalf>([&](int r, int v) OEA_LAMBDA {
      const Words low = (Words)x_[r][2 * v], high = (Words)x_[r][least(2 * v + 1, kVectors - 1)];
      gates[r * kHalf + v] = (Floats)shuffle<Unzip<0>>(low, high);
      gated[r * kHalf + v] = (Floats)shuffle<Unzip<1>>(low, high);
    });
    silu(gates);
    side_by_side<kRows * kHalf>([&](int i) OEA_LAMBDA { gated[i] *= gates[i]; });
    int64_t columns = kVectors * kLanes;
    if constexpr (!std::is_same_v<Count, Whole>) columns = count_;
    const int64_t bytes = pass_.to_type == Type::float32 ? 4 : 1;
    uint8_t* const to = static_cast<uint8_t*>(pass_.to) + (row_ * pass_.to_stride + column_ / 2) * bytes;
    if (rest == end && columns == 2 * kHalf * kLanes) {
      return each<kRows, kHalf>([&](int r, int v) OEA_LAMBDA {
        store(to + (r * pass_.to_stride + v * kLanes) * sizeof(float), gated[r * kHalf + v]);
      });
    }
    Pass next{kRows, columns / 2, gated, Type::float32, kHalf * kLanes, to, pass_.to_type, pass_.to_stride};
    next.steps = rest;
    next.step_count = end - rest;
    next.row = pass_.row + row_;
    next.column = (pass_.column + column_) / 2;
    run_pass(next);
  }

  OEA_INLINE void write() const {
    const int64_t stride = pass_.to_stride, start = row_ * stride + column_;
    const auto write_as = [&, to = pass_.to](auto type) OEA_LAMBDA {
      each<kRows, kVectors>([&](int r, int v) OEA_LAMBDA {
        store_as<decltype(type)::value>(to, start + r * stride + v * kLanes, x_[r][v], count_);
      });
    };
    switch (pass_.to_type) {
      case Type::int8:
      case Type::uint8:
        return write_as(Tag<Type::int8>{});
      case Type::float16:
        return write_as(Tag<Type::float16>{});
      case Type::bfloat16:
        return write_as(Tag<Type::bfloat16>{});
      default:
        if (!std::is_same_v<Count, Whole> || !pass_.streams) return write_as(Tag<Type::float32>{});
        return each<kRows, kVectors>([&, to = static_cast<float*>(pass_.to) + start](int r, int v)
                                         OEA_LAMBDA { store_streaming(to + r * stride + v * kLanes, x_[r][v]); });
    }
  }

  const Pass& pass_;
  const int64_t row_, column_;
  const Count count_;
  Floats x_[kRows][kVectors];
};

template <int kRows, int kVectors, class Count>
__attribute__((noinline)) void run_patches(const Pass& pass, int64_t row, int64_t end_row, int64_t column,
                                           int64_t end_column, Count count) {
  for (; row < end_row; row += kRows) {
    for (int64_t c = column; c < end_column; c += kVectors * kLanes) {
      Patch<kRows, kVectors, Count>(pass, row, c, count).run();
    }
  }
}

// The tallest patches that the registers hold, and then single rows.
template <int kVectors, class Count>
OEA_INLINE void run_columns(const Pass& pass, int64_t column, int64_t end_column, Count count) {
  constexpr int kRows = kVectors == 1 ? 4 : kRegisters == 32 ? 4 : 2;
  if (column == end_column) return;
  const int64_t tall = pass.rows / kRows * kRows;
  if (tall) run_patches<kRows, kVectors>(pass, 0, tall, column, end_column, count);
  if (tall < pass.rows) run_patches<1, kVectors>(pass, tall, pass.rows, column, end_column, count);
}

void run_pass(const Pass& pass) {
  const int64_t wide = pass.columns / kPanel * kPanel, whole = pass.columns / kLanes * kLanes;
  run_columns<kTileVectors>(pass, 0, wide, Whole{});
  run_columns<1>(pass, wide, whole, Whole{});
  run_columns<1>(pass, whole, pass.columns, pass.columns - whole);
}

}  // namespace
}  // namespace oea::cpu
