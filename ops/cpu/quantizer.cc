#include "ops/cpu/quantizer.h"

#include "ops/cpu/parallel.h"
#include "ops/cpu/prefetch.h"
#include "ops/cpu/quant_parameters.h"
#include "ops/cpu/streaming.h"
#include "ops/spec/formats.h"

namespace oea::cpu {
namespace {

constexpr uint8_t kE8m0One = 127;

const uint8_t* element(const Tensor& tensor, int64_t index) {
  return tensor.as<uint8_t>() + index * (tensor.type == Type::float32 ? 4 : 2);
}

}  // namespace

Quantizer::Quantizer(const DynamicQuant& op, const QuantDescriptor& call, Inputs inputs, void* scale, float* offset,
                     const Prologue* prologue, const Kernels& kernels)
    : op_(op), call_(call), inputs_(inputs), scale_(scale), offset_(offset), prologue_(prologue), kernels_(kernels) {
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
  const bool smoothed = static_cast<bool>(inputs_[DynamicQuant::kSmoothScales]);
  const bool in_place = inputs_[DynamicQuant::kX].type == Type::float32 && !smoothed && !op_.hadamard_size;
  const int64_t rows = rows_together(call_.k);
  return {in_place ? nullptr : arena.take<float>(rows, call_.k), smoothed ? arena.take<float>(call_.k) : nullptr,
          op_.symmetric ? nullptr : arena.take<float>(rows, groups_), arena.take<float>(rows, groups_)};
}

// A row's smooth scales in float32, if there are any.
const float* Quantizer::factors_of(int64_t row, Span columns, float* buffer) const {
  const Tensor& smooth = inputs_[DynamicQuant::kSmoothScales];
  if (!smooth) return nullptr;
  if (channel_rows_) {
    std::fill_n(buffer, columns.size(), element_value(smooth.type, smooth.data, row % channel_rows_));
    return buffer;
  }
  const int32_t* ends = inputs_[DynamicQuant::kGroupIndex].as<int32_t>();
  const int64_t expert = call_.experts ? std::upper_bound(ends, ends + call_.experts, row) - ends : 0;
  const uint8_t* stored = element(smooth, expert * call_.k + columns.begin);
  if (smooth.type == Type::float32) return reinterpret_cast<const float*>(stored);
  kernels_.widen(smooth.type, stored, columns.size(), nullptr, buffer);
  return buffer;
}

// x times its smooth scales, and transformed, in float32 and in rows of k.
const float* Quantizer::values_of(Span rows, Span columns, const Buffers& buffers) const {
  const Tensor& x = inputs_[DynamicQuant::kX];
  if (!buffers.values) return x.as<float>() + rows.begin * call_.k + columns.begin;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const void* from = element(x, row * call_.k + columns.begin);
    const float* factors = factors_of(row, columns, buffers.factors);
    float* const to = buffers.values + (row - rows.begin) * call_.k;
    if (x.type != Type::float32 || !op_.hadamard_size) {
      kernels_.widen(x.type, from, columns.size(), factors, to);
      from = to, factors = nullptr;
    }
    if (op_.hadamard_size) kernels_.hadamard(static_cast<const float*>(from), call_.k, factors, op_.hadamard_size, to);
  }
  return buffers.values;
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
    const int64_t stride = rows_together(k);
    float range[4];
    for (int64_t row = rows.begin; row < rows.end; row += stride) {
      const Span some{row, std::min(row + stride, rows.end)};
      if (prologue_) prologue_->write(some);
      find_range(values_of(some, {0, k}, buffers), some.size() * k, row == rows.begin ? range : range + 2);
      if (row != rows.begin) find_range(range, 4, range);
    }
    std::copy_n(range, 2, ends + 2 * task);
  });
  float range[2];
  find_range(ends, 2 * tasks, range);
  find_parameters(op_, call_.format, range, range + 1, 1, static_cast<float*>(scale_), offset_);
}

void Quantizer::measure_channels(Threads& threads) {
  if (prologue_) prologue_->write_all();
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
        const int64_t index = matrix * channel_rows_ + row;
        const float* values = values_of({index, index + 1}, {start, start + count}, buffers);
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

void Quantizer::encode(Span rows, const Buffers& buffers, uint8_t* codes) const {
  const int64_t k = call_.k, count = rows.size();
  if (!k) return;
  if (prologue_ && !spans_rows()) prologue_->write(rows);
  const float* values = values_of(rows, {0, k}, buffers);
  // The division leaves the memory idle, so it fetches the rows that come next.
  const uint8_t* next = element(inputs_[DynamicQuant::kX], std::min(rows.end, call_.rows - count) * k);
  const auto encode_rows = [&](int64_t row, int64_t length, int64_t group, const float* scales, int64_t offset) {
    kernels_.encode({call_.format, values + row * k, length, group, scales, offset_ ? offset_ + offset : nullptr,
                     codes + row * k, next + row * k * element_bytes_, element_bytes_});
  };
  float* scales = static_cast<float*>(scale_);
  if (op_.mode == QuantMode::pertensor) return encode_rows(0, count * k, count * k, scales, 0);
  if (op_.mode == QuantMode::perchannel) {
    for (int64_t row = 0; row < count; ++row) {
      const int64_t first = (rows.begin + row) / channel_rows_ * k;
      encode_rows(row, k, 1, scales + first, first);
    }
    return;
  }

  // Rows of whole groups are just more groups.
  const int64_t stride = k % group_ ? 1 : count, first = rows.begin * groups_;
  const bool e8m0 = op_.scale_type == Type::float8_e8m0fnu;
  scales = e8m0 ? buffers.highest : scales + first;
  for (int64_t row = 0; row < count; row += stride) {
    kernels_.ranges(values + row * k, stride * k, group_, buffers.lowest ? buffers.lowest + row * groups_ : nullptr,
                    buffers.highest + row * groups_);
  }
  find_parameters(op_, call_.format, buffers.lowest, buffers.highest, count * groups_, scales,
                  offset_ ? offset_ + first : nullptr);
  for (int64_t row = 0; row < count; row += stride)
    encode_rows(row, stride * k, group_, scales + row * groups_, first + row * groups_);
  for (int64_t row = 0; e8m0 && row < count; ++row, scales += groups_) {
    uint8_t* const stored = static_cast<uint8_t*>(scale_) + (rows.begin + row) * round_up(groups_, 2);
    store_e8m0(scales, groups_, stored);
    if (groups_ % 2) stored[groups_] = kE8m0One;
  }
}

// The resolver keeps four-bit rows even, so none shares a byte with the next.
void Quantizer::write_all(void* y, Threads& threads) {
  measure(threads);
  const int64_t k = call_.k, stride = rows_together(k);
  if (!k) return;
  const bool nibbles = bit_width(call_.format) == 4;
  const int64_t row_bytes = nibbles ? k / 2 : k;
  const bool streams = call_.rows * row_bytes >= kLeastStreamedBytes;
  parallel_spans(threads, call_.rows, k, [&](Span span) {
    Scratch scratch;
    const Buffers buffers = take_buffers(scratch);
    uint8_t* const unpacked = nibbles ? scratch.take<uint8_t>(stride, k) : nullptr;
    uint8_t* const staged = streams ? scratch.take<uint8_t>(stride, row_bytes) : nullptr;
    for (int64_t row = span.begin; row < span.end; row += stride) {
      const Span rows{row, std::min(row + stride, span.end)};
      const int64_t bytes = rows.size() * row_bytes;
      uint8_t *const place = static_cast<uint8_t*>(y) + row * row_bytes, *const to = streams ? staged : place;
      if (!streams) prefetch_for_writing(to, std::min<int64_t>(bytes, 8192));
      encode(rows, buffers, nibbles ? unpacked : to);
      if (nibbles) kernels_.pack_nibbles(unpacked, bytes, to);
      if (streams) copy_streaming(staged, bytes, place);
    }
    if (streams) finish_streaming();
  });
}

}  // namespace oea::cpu
