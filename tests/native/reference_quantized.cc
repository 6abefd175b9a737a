#include <cmath>
#include <limits>
#include <tuple>

#include "ops/spec/formats.h"
#include "tests/native/reference.h"

namespace oea::test {
namespace {

// A format's finite values in order, each with its code.
class Ladder {
 public:
  explicit Ladder(Type format) : ties_away_(format == Type::hifloat8) {
    for (int code = 0; code < 1 << bit_width(format); ++code) {
      if (std::isfinite(code_values(format)[code])) rungs_.emplace_back(code_values(format)[code], code);
    }
    std::sort(rungs_.begin(), rungs_.end());
  }

  float least() const { return rungs_.front().first; }
  float most() const { return rungs_.back().first; }

  float nearest(float value) const {
    const auto above = std::lower_bound(rungs_.begin() + 1, rungs_.end() - 1, std::pair{value, 0});
    const float low = above[-1].first, high = above->first, middle = (low + high) / 2;
    if (value != middle) return value < middle ? low : high;
    return (ties_away_ ? value > 0 : above->second % 2 == 0) ? high : low;
  }

 private:
  std::vector<std::pair<float, int>> rungs_;
  bool ties_away_;
};

int e8m0_code(const DynamicQuant& op, float amax, float most) {
  if (amax == 0) return 0;
  int exponent = std::ilogb(amax) - std::ilogb(most);
  if (op.scale_rounding == ScaleRounding::ceil) exponent += std::ldexp(most, exponent) < amax;
  if (op.scale_rounding == ScaleRounding::even) {
    const int mantissa_bits = op.dst_type == Type::float8_e4m3fn ? 3 : op.dst_type == Type::float8_e5m2 ? 2 : 1;
    exponent += std::ldexp(amax, -std::ilogb(amax)) >= 2 - std::ldexp(0.5, -mantissa_bits);
  }
  return std::clamp(exponent + 127, 0, 254);
}

// The values that share a scale.
struct Range {
  float low = std::numeric_limits<float>::infinity(), high = -low;
  float scale = 0, offset = 0, stored_scale = 0;

  void settle(const DynamicQuant& op, const Ladder& ladder) {
    if (low > high) low = high = 0;
    if (op.symmetric) {
      const float amax = std::max({-low, high, op.amax_floor});
      stored_scale = scale = amax * (1 / ladder.most());
      if (op.scale_type == Type::float32) return;
      stored_scale = e8m0_code(op, amax, ladder.most());
      scale = std::ldexp(1.f, stored_scale - 127);
    } else if (op.dst_type == Type::uint8) {
      low = std::min(low, 0.f), high = std::max(high, 0.f);
      stored_scale = scale = low == high ? 1 : (high - low) / 255;
      offset = ladder.nearest(-low / scale);
    } else {
      const bool constant = low == high;
      stored_scale = scale = constant ? std::fabs(high) : (high - low) * (1 / (ladder.most() - ladder.least()));
      offset = constant ? 0 : ladder.most() - high / scale;
    }
  }
};

double code_at(const MatmulOperand& operand, const Tensor& tensor, int64_t batch, int64_t row, int64_t column,
               int64_t rows, int64_t columns) {
  int64_t index = (batch * rows + row) * columns + column;
  if (operand.nz) index = ((batch * ceil_div(columns, 32) + column / 32) * round_up(rows, 16) + row) * 32 + column % 32;
  return element_value(operand.format, tensor.data, index);
}

class Product {
 public:
  Product(const QuantMatmul& op, Inputs inputs) : in_(inputs), d_(resolve(op, inputs)) {}

  std::vector<Bounded> compute() const {
    std::vector<Bounded> out;
    for (int64_t batch = 0; batch < d_.batch.count(); ++batch) {
      const std::vector<Line> rows = lines(d_.x1, batch), columns = lines(d_.x2, batch);
      for (const Line& row : rows) {
        for (int64_t n = 0; n < d_.n; ++n) out.push_back(element(row, columns[n], batch, n));
      }
    }
    return out;
  }

 private:
  // A row of x1 or a column of x2.
  struct Line {
    std::vector<double> values, sizes;  // scaled within groups; sizes before anything cancels
    double scale;                       // of all of k
    int packed_offset;
  };

  double at(const Grid& grid, double absent, int64_t batch, int64_t line, int64_t group = 0) const {
    return grid ? value_at({grid.type, {}, in_[grid.input].data}, grid.index(batch, line, group)) : absent;
  }

  double rounded_weight(double weight) const {
    const Type half = d_.x2.scale.type;
    const uint16_t code = nearest_code(half, weight);
    return e4m3_.nearest(element_value(half, &code, 0));
  }

  std::vector<Line> lines(const MatmulOperand& operand, int64_t out_batch) const {
    const bool is_x1 = &operand == &d_.x1, k_first = operand.transposed == is_x1;
    const bool rounded = !is_x1 && d_.mode == MatmulMode::t_cg, scaled_inside = operand.scale.grouped() || rounded;
    const Tensor& tensor = in_[is_x1 ? QuantMatmul::kX1 : QuantMatmul::kX2];
    const int64_t count = is_x1 ? d_.m : d_.n, batch = broadcast_index(d_.batch, out_batch, operand.batch);
    const double shift = operand.format == Type::uint8 ? 128 : operand.format == Type::uint4 ? 8 : 0;
    std::vector<Line> lines(count);
    for (int64_t index = 0; index < count; ++index) {
      Line& line = lines[index];
      line.scale = rounded ? at(d_.y_scale, 1, 0, index) : scaled_inside ? 1 : at(operand.scale, 1, batch, index);
      const bool packed = bit_width(operand.scale.type) == 64;
      line.packed_offset =
          packed ? packed_offset(in_[operand.scale.input].as<uint64_t>()[operand.scale.index(batch, index)]) : 0;
      for (int64_t k = 0; k < d_.k; ++k) {
        const int64_t group = d_.group_k ? k / d_.group_k : 0;
        const double code = k_first ? code_at(operand, tensor, batch, k, index, d_.k, count)
                                    : code_at(operand, tensor, batch, index, k, count, d_.k);
        const double zero = at(operand.zero_point, is_x1 && d_.y_offset ? 8 : 0, batch, index, group);
        const double scale = scaled_inside ? at(operand.scale, 1, batch, index, group) : 1;
        line.values.push_back(rounded ? rounded_weight(code * scale) : (code - zero) * scale);
        line.sizes.push_back((std::fabs(code) + std::fabs(zero) + shift) * std::fabs(scale));
      }
    }
    return lines;
  }

  Bounded element(const Line& row, const Line& column, int64_t batch, int64_t n) const {
    double sum = 0, size = 0;
    for (int64_t k = 0; k < d_.k; ++k) {
      sum += row.values[k] * column.values[k];
      size += row.sizes[k] * column.sizes[k];
    }
    const double scale = row.scale * column.scale, y_offset = at(d_.y_offset, 0, 0, n) * row.scale;
    const double bias = at(d_.bias, 0, batch, n) * (d_.bias_position == BiasPosition::before_scales ? scale : 1);
    const double value = sum * scale + y_offset + bias;
    if (d_.out.type == Type::int32) return {value};

    const bool whole_sum = d_.out.type == Type::int8;
    const double terms = std::fabs((whole_sum ? sum : size) * scale) + std::fabs(y_offset) + std::fabs(bias);
    const double error = (whole_sum ? 4 : 8 + std::sqrt(d_.k)) * 0x1p-24 * terms;
    if (d_.out.type == Type::float32) return {value, error};
    if (d_.out.type == Type::bfloat16) return {value, 2 * error + 0x1p-8 * std::fabs(value)};
    if (d_.out.type == Type::float16) {
      return {value, std::fabs(value) + error < 65504 ? 2 * error + 0x1p-11 * std::fabs(value) + 0x1p-25 : INFINITY};
    }
    const auto nine_bits = [](double number) { return std::clamp(std::nearbyint(number), -256., 255.); };
    const double offset = nine_bits(at(d_.out_offset, column.packed_offset, 0, n));
    return {std::clamp(nine_bits(value) + offset, -128., 127.), nine_bits(value + error) - nine_bits(value - error)};
  }

  Inputs in_;
  MatmulDescriptor d_;
  Ladder e4m3_{Type::float8_e4m3fn};
};

}  // namespace

Expected reference(const DynamicQuant& op, Inputs inputs) {
  const QuantDescriptor d = resolve(op, inputs);
  const Tensor &x = inputs[DynamicQuant::kX], &smooth = inputs[DynamicQuant::kSmoothScales];
  const int32_t* ends = inputs[DynamicQuant::kGroupIndex].as<int32_t>();
  const Ladder ladder(d.format);
  std::vector<Range> ranges(d.scale.shape.count());
  std::vector<std::pair<float, Range*>> elements;
  for (int64_t row = 0; row < d.rows; ++row) {
    const int64_t expert = std::upper_bound(ends, ends + d.experts, row) - ends;
    for (int64_t k = 0; k < d.k; ++k) {
      int64_t range = op.mode == QuantMode::pertoken ? row : 0, factor = expert * d.k + k;
      if (op.mode == QuantMode::pergroup) range = row * (ranges.size() / d.rows) + k / op.group_size;
      if (op.mode == QuantMode::perchannel) range = row / x.shape[-2] * d.k + k, factor = row % x.shape[-2];
      elements.emplace_back(value_at(x, row * d.k + k) * (smooth ? value_at(smooth, factor) : 1), &ranges[range]);
    }
  }
  for (int64_t distance = 1; distance < op.hadamard_size; distance *= 2) {
    for (size_t i = 0; i < elements.size(); ++i) {
      if (i & distance) continue;
      float &a = elements[i].first, &b = elements[i + distance].first;
      std::tie(a, b) = std::pair{a + b, a - b};
    }
  }
  for (const auto& [value, range] : elements) {
    range->low = std::min(range->low, value);
    range->high = std::max(range->high, value);
  }

  Expected expected(op.symmetric ? 2 : 3);
  for (Range& range : ranges) {
    const bool padding = op.scale_type != Type::float32 && range.low > range.high;
    range.settle(op, ladder);
    expected[DynamicQuant::kScale].push_back({padding ? 127 : range.stored_scale});
    if (!op.symmetric) expected[DynamicQuant::kOffset].push_back({range.offset});
  }
  for (const auto& [value, range] : elements) {
    const float ratio = range->scale == 0 ? 0 : value / range->scale;
    expected[DynamicQuant::kY].push_back(
        {ladder.nearest((op.dst_type == Type::uint8 ? std::nearbyint(ratio) : ratio) + range->offset)});
  }
  return expected;
}

Expected reference(const QuantMatmul& op, Inputs inputs) { return {Product(op, inputs).compute()}; }

}  // namespace oea::test
