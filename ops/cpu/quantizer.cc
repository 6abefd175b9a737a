#include "ops/cpu/quantizer.h"

#include "ops/cpu/quant_parameters.h"
#include "ops/spec/formats.h"

namespace oea::cpu {
namespace {

constexpr uint8_t kE8m0One = 127;

const uint8_t* element(const Tensor& tensor, int64_t index) {
  return tensor.as<uint8_t>() + index * (tensor.type == Type::float32 ? 4 : 2);
}

}  // namespace

Quantizer::Quantizer(const DynamicQuant& op, const QuantDescriptor& call, Inputs inputs, void* scale, float* offset,
                     const Normalizer* normalizer, const Kernels& kernels)
    : op_(op),
      call_(call),
      inputs_(inputs),
      scale_(scale),
      offset_(offset),
      normalizer_(normalizer),
      kernels_(kernels) {
  const Tensor& x = inputs[DynamicQuant::kX];
  const int64_t longest = std::max<int64_t>(call.k, 1);
  group_ = op.mode == QuantMode::pergroup     ? std::min(op.group_size, longest)
           : op.mode == QuantMode::perchannel ? 1
                                              : longest;
  groups_ = ceil_div(call.k, group_);
  channel_rows_ = op.mode == QuantMode::perchannel ? x.shape[-2] : 0;
  element_bytes_ = bit_width(x.type) / 8;
}

Quantizer::Buffers Quantizer::take_buffers(Arena& arena) const {
  const bool in_place = inputs_[DynamicQuant::kX].type == Type::float32 && !inputs_[DynamicQuant::kSmoothScales];
  return {in_place ? nullptr : arena.take<float>(call_.k, 2), op_.symmetric ? nullptr : arena.take<float>(groups_),
          arena.take<float>(groups_)};
}

// x times its smooth scales, in float32. The buffer has room for two rows.
const float* Quantizer::values_of(int64_t row, Span columns, float* buffer) const {
  const Tensor &x = inputs_[DynamicQuant::kX], &smooth = inputs_[DynamicQuant::kSmoothScales];
  const uint8_t* from = element(x, row * call_.k + columns.begin);
  if (!buffer) return reinterpret_cast<const float*>(from);
  const float* factors = nullptr;
  if (smooth && channel_rows_) {
    factors = buffer + call_.k;
    std::fill_n(buffer + call_.k, columns.size(), element_value(smooth.type, smooth.data, row % channel_rows_));
  } else if (smooth) {
    const int32_t* ends = inputs_[DynamicQuant::kGroupIndex].as<int32_t>();
    const int64_t expert = call_.experts ? std::upper_bound(ends, ends + call_.experts, row) - ends : 0;
    const uint8_t* stored = element(smooth, expert * call_.k + columns.begin);
    factors = reinterpret_cast<const float*>(stored);
    if (smooth.type != Type::float32) {
      factors = buffer + call_.k;
      kernels_.widen(smooth.type, stored, columns.size(), nullptr, buffer + call_.k);
    }
  }
  kernels_.widen(x.type, from, columns.size(), factors, buffer);
  return buffer;
}

void Quantizer::measure(Threads& threads) {
  if (!call_.rows || !call_.k) return write_empty_parameters();
  if (op_.mode == QuantMode::pertensor) measure_tensor(threads);
  if (op_.mode == QuantMode::perchannel) measure_channels(threads);
}

// No values count as zeros.
void Quantizer::write_empty_parameters() {
  const int64_t count = call_.scale.shape.count();
  if (!count) return;
  float* const scales = static_cast<float*>(scale_);
  std::fill_n(scales, count, 0.f);
  if (offset_) std::fill_n(offset_, count, 0.f);
  find_parameters(op_, call_.format, offset_, scales, count, scales, offset_);
}

void Quantizer::measure_tensor(Threads& threads) {
  Scratch shared;
  const int64_t k = call_.k, tasks = pass_tasks(call_.rows, k, threads.count());
  // The range of the tasks' ranges is the tensor's.
  float* const ends = shared.take<float>(tasks, 2);
  const auto find_range = [&](const float* values, int64_t count, float* range) {
    kernels_.ranges(values, count, count, op_.symmetric ? nullptr : range, range + 1);
    if (op_.symmetric) range[0] = range[1];
  };
  parallel_for(threads, tasks, [&](int64_t task) {
    Scratch scratch;
    const Buffers buffers = take_buffers(scratch);
    const Span rows = share(call_.rows, tasks, task);
    // Rows that need no conversion are measured several at a time.
    const int64_t stride = buffers.values ? 1 : ceil_div(normalizer_ ? 2048 : 65536, k);
    float range[4];
    for (int64_t row = rows.begin; row < rows.end; row += stride) {
      const int64_t count = std::min(stride, rows.end - row);
      for (int64_t i = 0; normalizer_ && i < count; ++i) normalizer_->write_row(row + i);
      find_range(values_of(row, {0, k}, buffers.values), count * k, row == rows.begin ? range : range + 2);
      if (row != rows.begin) find_range(range, 4, range);
    }
    std::copy_n(range, 2, ends + 2 * task);
  });
  float range[2];
  find_range(ends, 2 * tasks, range);
  find_parameters(op_, call_.format, range, range + 1, 1, static_cast<float*>(scale_), offset_);
}

void Quantizer::measure_channels(Threads& threads) {
  if (normalizer_) normalizer_->write_all(threads);
  constexpr int64_t kWidest = 1024;
  const int64_t k = call_.k, matrices = call_.rows / channel_rows_;
  const int64_t width = std::min(kWidest, round_up(ceil_div(k, threads.count()), kMaxPanel));
  const int64_t strips = ceil_div(k, width);
  parallel_spans(threads, matrices * strips, channel_rows_ * width, [&](Span span) {
    Scratch scratch;
    const Buffers buffers = take_buffers(scratch);
    float lowest[kWidest], highest[kWidest];
    for (int64_t strip = span.begin; strip < span.end; ++strip) {
      const int64_t matrix = strip / strips, start = strip % strips * width, count = std::min(width, k - start);
      for (int64_t row = 0; row < channel_rows_; ++row) {
        const float* values = values_of(matrix * channel_rows_ + row, {start, start + count}, buffers.values);
        if (row == 0) std::copy_n(values, count, lowest), std::copy_n(values, count, highest);
        kernels_.extend_ranges(values, count, lowest, highest);
      }
      for (int64_t i = 0; op_.symmetric && i < count; ++i) {
        const float range[] = {lowest[i], highest[i]};
        kernels_.ranges(range, 2, 2, nullptr, highest + i);
      }
      find_parameters(op_, call_.format, lowest, highest, count, static_cast<float*>(scale_) + matrix * k + start,
                      offset_ ? offset_ + matrix * k + start : nullptr);
    }
  });
}

void Quantizer::encode_row(int64_t row, const Buffers& buffers, uint8_t* codes) const {
  const int64_t k = call_.k;
  if (!k) return;
  if (normalizer_ && !spans_rows()) normalizer_->write_row(row);
  const float* values = values_of(row, {0, k}, buffers.values);
  const bool e8m0 = op_.scale_type == Type::float8_e8m0fnu;
  const int64_t first = (op_.mode == QuantMode::pertensor ? 0 : channel_rows_ ? row / channel_rows_ : row) * groups_;
  float* const scales = e8m0 ? buffers.highest : static_cast<float*>(scale_) + first;
  float* const offsets = offset_ ? offset_ + first : nullptr;
  if (!spans_rows()) {
    kernels_.ranges(values, k, group_, buffers.lowest, buffers.highest);
    find_parameters(op_, call_.format, buffers.lowest, buffers.highest, groups_, scales, offsets);
  }
  if (e8m0) {
    uint8_t* const stored = static_cast<uint8_t*>(scale_) + row * round_up(groups_, 2);
    std::transform(scales, scales + groups_, stored, e8m0_code);
    if (groups_ % 2) stored[groups_] = kE8m0One;
  }
  // The division leaves the memory idle, so it fetches a row that comes soon.
  const int64_t ahead = std::min(row + ceil_div(1024, k), call_.rows - 1);
  kernels_.encode({call_.format, values, k, group_, scales, offsets, codes,
                   element(inputs_[DynamicQuant::kX], ahead * k), element_bytes_});
}

void Quantizer::write_all(void* y, Threads& threads) {
  measure(threads);
  const int64_t k = call_.k;
  if (!k) return;
  const bool nibbles = bit_width(call_.format) == 4;
  const int64_t together = nibbles && k % 2 ? 2 : 1;  // rows that share a byte
  parallel_spans(threads, ceil_div(call_.rows, together), together * k, [&](Span span) {
    Scratch scratch;
    const Buffers buffers = take_buffers(scratch);
    uint8_t* const unpacked = nibbles ? scratch.take<uint8_t>(together * k + 1) : nullptr;
    for (int64_t row = span.begin * together; row < span.end * together; row += together) {
      if (!nibbles) {
        encode_row(row, buffers, static_cast<uint8_t*>(y) + row * k);
        continue;
      }
      const int64_t rows = std::min(together, call_.rows - row);
      for (int64_t i = 0; i < rows; ++i) encode_row(row + i, buffers, unpacked + i * k);
      unpacked[rows * k] = 0;
      kernels_.pack_nibbles(unpacked, ceil_div(rows * k, 2), static_cast<uint8_t*>(y) + row * k / 2);
    }
  });
}

}  // namespace oea::cpu
