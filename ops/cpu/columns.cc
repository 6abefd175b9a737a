#include "ops/cpu/columns.h"

#include <cmath>

#include "ops/cpu/grid_reader.h"
#include "ops/cpu/quant_parameters.h"

namespace oea::cpu {
namespace {

// The values came from this type, so nothing is rounded.
void store_scales(const float* values, int count, Type type, const Kernels& kernels, uint8_t* to) {
  if (type == Type::float8_e8m0fnu) {
    store_e8m0(values, count, to);
  } else {
    kernels.run_pass({1, count, values, Type::float32, 0, to, type, 0});
  }
}

}  // namespace

struct Columns::Source {
  const MatmulDescriptor& product;
  const Plan& plan;
  const PackedWeight& weight;
  Inputs inputs;
  const Kernels& kernels;
  Arena& arena;

  // One panel's columns in one segment, which start at `index` of an array.
  struct Line {
    int64_t batch, column, count, segment, index;
  };

  template <class Element>
  Element* take(int64_t segments) const {
    const int64_t batches = product.x2.batch.count();
    Element* array = arena.take<Element>(batches, weight.panels, segments, kernels.panel);
    std::fill_n(array, batches * weight.panels * segments * kernels.panel, Element{});
    return array;
  }

  template <class Visit>
  void each_line(int64_t segments, Visit visit) const {
    int64_t index = 0;
    for (int64_t batch = 0, batches = product.x2.batch.count(); batch < batches; ++batch) {
      for (int64_t column = 0; column < plan.n; column += kernels.panel) {
        for (int64_t segment = 0; segment < segments; ++segment, index += kernels.panel) {
          visit(Line{batch, column, std::min<int64_t>(kernels.panel, plan.n - column), segment, index});
        }
      }
    }
  }

  void read(const Grid& grid, const Line& line, float absent, float* to) const {
    GridReader(grid, inputs, absent).read_lines(line.batch, line.column, line.count, plan.group_of(line.segment), to);
  }

  void read_segment_scales(const Line& line, float* to) const {
    read(plan.scales_segments(product.x2) ? product.x2.scale : Grid{}, line, 1, to);
  }
};

Columns::Columns(const MatmulDescriptor& product, const Plan& plan, const PackedWeight& weight, Inputs inputs,
                 const Kernels& kernels, Arena& arena) {
  const Source source{product, plan, weight, inputs, kernels, arena};
  read_scales(source);
  if (plan.integers) read_zero_points(source);
  read_offsets(source);
}

void Columns::read_scales(const Source& source) {
  const MatmulDescriptor& product = source.product;
  const bool per_segment = product.mode != MatmulMode::t_cg && source.plan.scales_segments(product.x2);
  const Grid last = product.mode == MatmulMode::t_cg ? product.y_scale : per_segment ? Grid{} : product.x2.scale;
  if (last) {
    scales = source.take<float>(1);
    source.each_line(1, [&](const Source::Line& line) { source.read(last, line, 1, scales + line.index); });
  }
  if (!per_segment) return;
  if (bit_width(product.x2.scale.type) < 32) segment_scale_type = product.x2.scale.type;
  const int bytes = bit_width(segment_scale_type) / 8;
  segment_scales = source.take<uint8_t>(source.plan.segments * bytes);
  source.each_line(source.plan.segments, [&](const Source::Line& line) {
    float values[kMaxPanel];
    source.read_segment_scales(line, values);
    store_scales(values, static_cast<int>(line.count), segment_scale_type, source.kernels,
                 segment_scales + line.index * bytes);
  });
  if (!source.plan.integers && source.plan.scales_meet && segment_scale_type == Type::float8_e8m0fnu &&
      product.x1.scale.type == Type::float8_e8m0fnu && source.plan.segments > 1) {
    chain_scales(source);
  }
}

void Columns::chain_scales(const Source& source) {
  // Within these bounds on the exponents, sums stay far from both ends of float32.
  constexpr int kOne = 127, kFarthest = 48, kWidestSpread = 32;
  const int64_t segments = source.plan.segments, width = source.kernels.panel;
  chained = true;
  source.each_line(1, [&](const Source::Line& panel) {
    for (int64_t i = 0; i < panel.count; ++i) {
      const uint8_t* const codes = segment_scales + panel.index * segments + i;
      int lowest = codes[0], highest = codes[0];
      for (int64_t at = width; at < segments * width; at += width)
        lowest = std::min<int>(lowest, codes[at]), highest = std::max<int>(highest, codes[at]);
      chained &= lowest >= kOne - kFarthest && highest <= kOne + kFarthest && highest - lowest <= kWidestSpread;
    }
  });
  if (!chained) return;
  scales = source.take<float>(1);
  source.each_line(1, [&](const Source::Line& panel) {
    uint8_t* const codes = segment_scales + panel.index * segments;
    source.kernels.widen(segment_scale_type, codes + (segments - 1) * width, width, nullptr, scales + panel.index);
    for (int64_t at = segments * width - 1; at >= width; --at) codes[at] = kOne + codes[at - width] - codes[at];
    std::fill_n(codes, width, kOne);
  });
}

void Columns::read_zero_points(const Source& source) {
  const Plan& plan = source.plan;
  const MatmulOperand& x2 = source.product.x2;
  const PackedWeight& weight = source.weight;
  const GridReader given(x2.zero_point, source.inputs, 0);
  const auto zero_at = [&](const Source::Line& line, int64_t i) {
    return ZeroPoint(given.at(line.batch, line.column + i, plan.group_of(line.segment)), x2.format);
  };

  // Files often spell out a zero point for each column that is the same for all.
  const ZeroPoint first = plan.k ? zero_at({}, 0) : ZeroPoint(0, x2.format);
  bool shared = true, rests = false;
  if (x2.zero_point && plan.k) {
    source.each_line(plan.segments, [&](const Source::Line& line) {
      for (int64_t i = 0; i < line.count; ++i) {
        const ZeroPoint zero = zero_at(line, i);
        shared &= zero.whole == first.whole;
        rests |= zero.rest != 0;
      }
    });
  }
  zero_shift = weight.shift + centre_of(x2.format);
  if (shared) {
    shared_zero = first.whole + weight.shift;
  } else if (plan.segmented) {
    segment_zeros = source.take<int8_t>(plan.segments);
  } else {
    zeros = source.take<int32_t>(1);
  }
  if (rests) scaled_rests = source.take<float>(plan.segments);
  if (weight.column_sums) {
    if (!plan.segmented) sums = source.take<int32_t>(1);
    scaled_sums = source.take<float>(plan.segments);
  }
  if (shared && !rests && !weight.column_sums) return;

  source.each_line(plan.segments, [&](const Source::Line& line) {
    float scale[kMaxPanel];
    source.read_segment_scales(line, scale);
    for (int64_t i = 0, at = line.index; i < line.count; ++i, ++at) {
      const ZeroPoint zero = shared && !rests ? first : zero_at(line, i);
      if (segment_zeros) segment_zeros[at] = static_cast<int8_t>(zero.whole - centre_of(x2.format));
      if (zeros) zeros[at] = zero.whole + weight.shift;
      if (rests) scaled_rests[at] = zero.rest * scale[i];
      if (!weight.column_sums) continue;
      const int64_t sum = weight.column_sums[at] - plan.length_of(line.segment) * zero.whole;
      if (sums) sums[at] = static_cast<int32_t>(sum);
      scaled_sums[at] = static_cast<float>(sum) * scale[i];
    }
  });
}

void Columns::read_offsets(const Source& source) {
  const MatmulDescriptor& product = source.product;
  const int64_t segments = source.plan.segments, width = source.kernels.panel;
  if (product.y_offset) {
    // The chip multiplies x1 - 8.
    between = source.take<float>(1);
    source.each_line(1, [&](const Source::Line& line) {
      source.read(product.y_offset, line, 0, between + line.index);
      const GridReader scale(product.x2.scale, source.inputs, 1), zero(product.x2.zero_point, source.inputs, 0);
      for (int64_t i = 0; i < line.count; ++i) {
        double restored = 0;
        for (int64_t segment = 0; segment < segments; ++segment) {
          const int64_t group = source.plan.group_of(segment), column = line.column + i;
          const double sum = source.weight.column_sums[line.index * segments + segment * width + i] -
                             static_cast<double>(source.plan.length_of(segment)) * zero.at(line.batch, column, group);
          restored += 8 * sum * scale.at(line.batch, column, group);
        }
        between[line.index + i] = static_cast<float>(between[line.index + i] - restored);
      }
    });
  }
  if (product.out.type != Type::int8) return;
  out_offsets = source.take<float>(1);
  const Grid& scale = product.x2.scale;
  source.each_line(1, [&](const Source::Line& line) {
    float* offsets = out_offsets + line.index;
    if (product.out_offset) {
      source.read(product.out_offset, line, 0, offsets);
      for (int64_t i = 0; i < line.count; ++i) offsets[i] = std::clamp(std::nearbyint(offsets[i]), -256.f, 255.f);
    } else if (scale && bit_width(scale.type) == 64) {
      const uint64_t* packed = source.inputs[scale.input].as<uint64_t>();
      for (int64_t i = 0; i < line.count; ++i) {
        offsets[i] = static_cast<float>(packed_offset(packed[scale.index(line.batch, line.column + i)]));
      }
    }
  });
}

}  // namespace oea::cpu
