#include "ops/spec/chip_modes.h"

namespace oea {
namespace {

using Types = std::vector<Type>;
using Chips = std::vector<Chip>;

constexpr int64_t group_size(int64_t m, int64_t n, int64_t k) { return k | n << 16 | m << 32; }

constexpr ScaleForm kPacked{Type::uint64};
constexpr ScaleForm kPerLine{Type::float32};
constexpr ScaleForm kPerGroup{Type::float32, ScaleForm::lines_by_groups};
constexpr ScaleForm kPerBlock{Type::float32, ScaleForm::lines_by_groups, 128};
constexpr ScaleForm kMx{Type::float8_e8m0fnu, ScaleForm::mx_pairs};

class Table {
 public:
  Table() {
    add_int8();
    add_int4();
    add_a8w4();
    add_float8({Type::float8_e4m3fn, Type::float8_e5m2});
    add_float8({Type::hifloat8});
    add_microscaling();
  }
  std::vector<ProductMode> rows;

 private:
  const Chips a2_a3_{Chip::a2, Chip::a3}, a2_a3_950_{Chip::a2, Chip::a3, Chip::a950}, only_950_{Chip::a950};
  const Types halves_{Type::float16, Type::bfloat16}, floats_{Type::float16, Type::bfloat16, Type::float32};

  ProductMode& add(const char* name, const Chips& chips, const Types& operands, ScaleForm x1_scale, ScaleForm x2_scale,
                   const Types& bias, const Types& out) {
    ProductMode& mode = rows.emplace_back();
    mode.name = name;
    mode.chips = chips;
    mode.x1 = mode.x2 = operands;
    mode.x1_scale = x1_scale;
    mode.x2_scale = x2_scale;
    mode.bias = bias;
    mode.out = out;
    return mode;
  }

  static ProductMode& grouped(ProductMode& mode, int64_t m, int64_t n, int64_t k) {
    mode.group_k = k;
    mode.group_size = group_size(m, n, k);
    return mode;
  }

  void add_int8() {
    const Types int8{Type::int8}, int32{Type::int32};
    add("sums", a2_a3_950_, int8, {}, {Type::float32, ScaleForm::single}, int32, int32);
    add("T-C", {Chip::a2, Chip::a3, Chip::a310p}, int8, {}, kPacked, int32, {Type::float16, Type::int8});
    add("T-C", only_950_, int8, {}, kPacked, int32, {Type::float16, Type::bfloat16, Type::int8});
    add("K-C", a2_a3_950_, int8, kPerLine, kPerLine, {Type::int32, Type::float32}, halves_);
    add("K-C", {Chip::a310p}, int8, kPerLine, kPerLine, int32, {Type::float16});
    grouped(add("G-B", only_950_, int8, kPerGroup, kPerBlock, {Type::float32}, {Type::bfloat16}), 1, 128, 128);
    ProductMode& aligned = add("G-B", a2_a3_, int8, kPerGroup, kPerBlock, {Type::float32}, {Type::bfloat16});
    grouped(aligned, 1, 128, 128);
    aligned.k_multiple = 512;
    aligned.n_multiple = 256;
  }

  void add_int4() {
    const Types int4{Type::int4};
    add("T-C", a2_a3_950_, int4, {}, kPacked, {Type::int32}, {Type::float16}).k_multiple = 2;
    add("K-C", a2_a3_950_, int4, kPerLine, kPerLine, {Type::int32, Type::float32}, halves_).k_multiple = 2;
    for (const auto& [chips, out] : {std::pair{a2_a3_, Types{Type::bfloat16}}, std::pair{only_950_, halves_}}) {
      ProductMode& mode = add("K-G", chips, int4, kPerGroup, {Type::float32, ScaleForm::groups_by_lines}, {}, out);
      grouped(mode, 0, 0, 256);
      mode.x1_scale.layout = ScaleForm::column;
      mode.x2_zero_point = {Type::float16, ScaleForm::groups_by_lines};
      mode.k_multiple = 1024;
      mode.n_multiple = 256;
    }
  }

  void add_a8w4() {
    ProductMode channels = add("K-C", a2_a3_, {Type::int8}, kPerLine, kPacked, {}, halves_);
    channels.x2 = {Type::int4};
    channels.y_offset = true;
    channels.k_multiple = 2;
    channels.n_multiple = 8;
    channels.longest_k = 18431;  // later releases take more, but say so only in their documentation
    rows.back() = channels;

    ProductMode& groups = grouped(rows.emplace_back(channels), 0, 0, 256);
    groups.name = "K-G";
    groups.x1_scale.layout = ScaleForm::column;
    groups.x2_scale.layout = ScaleForm::groups_by_lines;
    groups.k_multiple = 256;
  }

  // With an x1Scale, CANN adds the bias before the scales up to 9.0 and after them from 9.1. Those rows list no
  // bias, which leaves it to the host and makes the result independent of the release.
  void add_float8(const Types& formats) {
    add("T-C", only_950_, formats, {}, kPacked, {Type::float32}, floats_).bias_position = BiasPosition::before_scales;
    add("dynamic T-C", only_950_, formats, {Type::float32, ScaleForm::single}, kPerLine, {}, floats_);
    add("K-C", only_950_, formats, kPerLine, kPerLine, {}, floats_);
    grouped(add("B-B", only_950_, formats, kPerBlock, kPerBlock, {}, floats_), 128, 128, 128);
    grouped(add("G-B", only_950_, formats, kPerGroup, kPerBlock, {}, floats_), 1, 128, 128);
  }

  void add_microscaling() {
    const Types e4m3{Type::float8_e4m3fn}, fp4{Type::float4_e2m1fn}, float32{Type::float32};
    grouped(add("MX", only_950_, {Type::float8_e4m3fn, Type::float8_e5m2}, kMx, kMx, float32, floats_), 1, 1, 32);
    grouped(add("MX", only_950_, fp4, kMx, kMx, float32, floats_), 1, 1, 32).k_multiple = 64;
    for (Type half : halves_) {
      ProductMode& mixed = grouped(add("MX", only_950_, e4m3, kMx, kMx, {half}, {half}), 1, 1, 32);
      mixed.x2 = fp4;
      mixed.k_multiple = 64;

      ProductMode& rounded = add("T-CG", only_950_, e4m3, {}, {half, ScaleForm::lines_by_groups}, {}, {half});
      grouped(rounded, 1, 1, 32);
      rounded.x2 = fp4;
      rounded.y_scale = true;
      rounded.k_multiple = 64;
    }
  }
};

}  // namespace

const std::vector<ProductMode>& product_modes() {
  static const auto* modes = new std::vector<ProductMode>(Table().rows);  // sessions may outlive static destructors
  return *modes;
}

}  // namespace oea
