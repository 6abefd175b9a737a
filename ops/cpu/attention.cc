#include "ops/cpu/attention.h"

#include <cmath>
#include <cstring>
#include <numeric>

#include "ops/cpu/attention_operands.h"
#include "ops/cpu/parallel.h"
#include "ops/cpu/prefetch.h"
#include "ops/cpu/sink.h"

namespace oea::cpu {
namespace {

constexpr int64_t kLongestIntegerSum = 32768;
// Beside a mask value above the second, one below the first has a probability of exactly zero.
constexpr float kHidden = -1e30f, kVisible = -1e20f;

// Probabilities that were rounded to bytes meet the values' codes in an integer product.
bool has_integer_probabilities(const AttentionOperands& operands) {
  const std::vector<Step>& steps = operands.op.probability_steps;
  if (!operands.quantized() || operands.keys() > kLongestIntegerSum || steps.size() != 2) return false;
  if (steps[0].kind != Step::quantize || steps[1].kind != Step::dequantize) return false;
  const Tensor &before = operands.inputs[steps[0].operand + 1], &after = operands.inputs[steps[1].operand + 1];
  return before.type == after.type && *before.as<uint8_t>() == *after.as<uint8_t>();
}

// Queries that are handled together: of one head, or, when there is one position, of the heads that share their keys.
struct Queries {
  int64_t batch, head, position, count;
  bool across_heads;
};

// Mask rows as float32.
struct Mask {
  const float* data = nullptr;
  int64_t stride = 0;
};

class HeadWorker {
 public:
  explicit HeadWorker(const AttentionOperands& operands)
      : in_(operands),
        kernels_(operands.kernels),
        size_(operands.call.head_size),
        keys_(operands.keys()),
        // The odd cache line keeps rows out of each other's sets.
        stride_(round_up(keys_, kMaxPanel) + 16),
        padded_size_(round_up(size_, kMaxPanel)),
        most_rows_(keys_ > 1024 ? 2 * kMaxTileRows : 4 * kMaxTileRows),
        integer_probabilities_(has_integer_probabilities(operands)),
        key_matrix_(size_, keys_, operands.quantized() ? Type::int8 : operands.op.product_type, most_rows_, kernels_,
                    scratch_),
        value_matrix_(keys_, size_, integer_probabilities_ ? Type::int8 : operands.op.product_type, most_rows_,
                      kernels_, scratch_),
        scores_(scratch_.take<float>(most_rows_, stride_)),
        mask_rows_(scratch_.take<float>(most_rows_, stride_)),
        rows_(scratch_.take<float>(most_rows_, padded_size_)),
        factors_(scratch_.take<float>(most_rows_)) {}

  // Part `part` of the queries that read one head's keys. Parts take turns, since causal rows grow longer.
  void run(int64_t batch, int64_t kv_head, int64_t part, int64_t parts) {
    key_matrix_.pack_columns(in_.whole(Attention::kKey, batch, kv_head));
    value_matrix_.pack_rows(in_.whole(Attention::kValue, batch, kv_head));
    const int64_t group = in_.group(), queries = in_.call.queries, first_head = kv_head * group;
    int64_t turn = 0;
    for (int64_t head = 0; head < group; head += queries == 1 ? most_rows_ : 1) {
      for (int64_t position = 0; position < queries; position += most_rows_) {
        const int64_t count = std::min(most_rows_, queries == 1 ? group - head : queries - position);
        if (turn++ % parts == part) attend({batch, first_head + head, position, count, queries == 1});
      }
    }
  }

 private:
  void attend(const Queries& q) {
    const Mask mask = mask_of(q);
    const int64_t live = live_keys(q, mask);
    const int64_t out_width = in_.op.heads * size_;
    float* const out = in_.out + (q.batch * in_.call.queries + q.position) * out_width + q.head * size_;
    prefetch_for(q, out);

    Pass scores = key_matrix_.multiply(query_rows(q), false, q.count, size_, live, scores_, stride_);
    Softmax softmax{scores_, q.count, live, stride_, in_.op.scale, mask.data, mask.stride, factors_};
    const std::vector<Step>& score_steps = in_.op.score_steps;
    const bool only_mask = score_steps.size() == 1 && score_steps[0].kind == Step::mask;
    if (in_.quantized() || !only_mask || (in_.op.causal && !(softmax.scale > 0))) {
      bind(scores, score_steps.data(), score_steps.size(), mask, in_.op.scale != 1);
      kernels_.run_pass(scores);
      softmax.scale = 1;
      softmax.mask = nullptr;
    }
    for (int64_t r = 0; in_.op.causal && r < q.count; ++r) {
      std::fill(scores_ + r * stride_ + std::min(live, causal_end(q, r)), scores_ + r * stride_ + live, -INFINITY);
    }
    kernels_.softmax(softmax);

    Pass result = in_.op.probability_steps.empty() ? mix(q.count, live) : mix_after_steps(q.count, live);
    if (in_.op.probability_steps.empty()) result.row_scales = factors_;
    result.to = out, result.to_stride = q.across_heads ? size_ : out_width;
    kernels_.run_pass(result);
  }

  Pass mix(int64_t rows, int64_t live) {
    for (int64_t r = 0; live % kStep && r < rows; ++r) std::fill_n(scores_ + r * stride_ + live, kStep, 0.f);
    return value_matrix_.multiply({reinterpret_cast<const uint8_t*>(scores_), 4 * stride_}, false, rows, live, size_,
                                  rows_, padded_size_);
  }

  Pass mix_after_steps(int64_t rows, int64_t live) {
    // A step may make something of the zeros that hidden keys get.
    for (int64_t r = 0; r < rows; ++r) std::fill(scores_ + r * stride_ + live, scores_ + r * stride_ + keys_, 0.f);
    const std::vector<Step>& steps = in_.op.probability_steps;
    Pass probabilities{rows, keys_, scores_, Type::float32, stride_, scores_, Type::float32, stride_};
    probabilities.row_scales = factors_;
    bind(probabilities, steps.data(), integer_probabilities_ ? 1 : steps.size(), {}, false);
    if (!integer_probabilities_) {
      kernels_.run_pass(probabilities);
      return mix(rows, keys_);
    }
    const Tensor& zero = in_.inputs[steps[0].operand + 1];
    probabilities.to = mask_rows_, probabilities.to_type = zero.type;
    kernels_.run_pass(probabilities);
    const bool is_unsigned = zero.type == Type::uint8;
    const Rows codes{reinterpret_cast<const uint8_t*>(mask_rows_), stride_, true,
                     *in_.inputs[steps[1].operand].as<float>(), is_unsigned ? *zero.as<uint8_t>() : *zero.as<int8_t>()};
    return value_matrix_.multiply(codes, is_unsigned, rows, keys_, size_, rows_, padded_size_);
  }

  void bind(Pass& pass, const Step* steps, size_t count, const Mask& mask, bool scale_first) {
    const auto scalar = [&](int slot) { return Operand{in_.inputs[slot].data, in_.inputs[slot].type, 0, true}; };
    BoundStep* end = steps_;
    if (scale_first) *end++ = {Step::mul, {&in_.op.scale, Type::float32, 0, true}, {}};
    for (const Step* step = steps; step != steps + count; ++step) {
      if (step->kind != Step::mask) {
        end = append_step(steps_, end, {step->kind, scalar(step->operand), scalar(step->operand + 1)}, 1);
      } else if (mask.data) {
        *end++ = {Step::mask, {mask.data, Type::float32, mask.stride, false}, {}};
      }
    }
    pass.steps = steps_, pass.step_count = end - steps_;
  }

  // A head's values lie in short stretches far apart, which the processor does not foresee. So each set of queries
  // fetches its output, the next queries, and its share of the next head.
  void prefetch_for(const Queries& q, float* out) const {
    if (in_.call.queries <= most_rows_) return;
    const int64_t bytes = size_ * (in_.quantized() ? 1 : 4), queries = in_.call.queries;
    for (int64_t r = 0; r < q.count; ++r) prefetch_for_writing(out + r * in_.op.heads * size_, 4 * size_);
    const auto fetch = [&](const Rows& rows, int64_t begin, int64_t end) {
      for (int64_t r = begin; r < end; ++r) prefetch_for_reading(rows.data + r * rows.stride_bytes, bytes);
    };
    const int64_t next = q.position + q.count, next_head = (q.head + 1) % in_.op.heads,
                  next_batch = q.batch + !next_head;
    if (next < queries)
      fetch(in_.projected(Attention::kQuery, q.batch, q.head), next, std::min(queries, next + most_rows_));
    if (next_batch == in_.call.batch) return;
    if (next == queries)
      fetch(in_.projected(Attention::kQuery, next_batch, next_head), 0, std::min(queries, most_rows_));
    if (next_head % in_.group()) return;
    for (const int slot : {Attention::kKey, Attention::kValue}) {
      fetch(in_.whole(slot, next_batch, next_head / in_.group()), keys_ * q.position / queries, keys_ * next / queries);
    }
  }

  // In place where the tiles can read them so.
  Rows query_rows(const Queries& q) {
    Rows rows = in_.projected(Attention::kQuery, q.batch, q.head);
    rows.data += q.position * rows.stride_bytes;
    if (q.across_heads) rows.stride_bytes = size_ * (rows.quantized ? 1 : 4);
    const bool rotated = static_cast<bool>(in_.inputs[Attention::kCos]);
    if (rows.quantized || (!rotated && size_ % kStep == 0)) return rows;
    for (int64_t r = 0; r < q.count; ++r) {
      float* const to = rows_ + r * padded_size_;
      if (rotated) {
        in_.rotate(rows.data + r * rows.stride_bytes, q.batch, q.across_heads ? q.position : q.position + r, to);
      } else {
        std::memcpy(to, rows.data + r * rows.stride_bytes, size_ * sizeof(float));
      }
      std::fill(to + size_, to + round_up(size_, kStep), 0.f);
    }
    return {reinterpret_cast<const uint8_t*>(rows_), 4 * padded_size_};
  }

  Mask mask_of(const Queries& q) {
    const Tensor& tensor = in_.inputs[Attention::kMask];
    if (!tensor) return {};
    int64_t strides[4] = {};  // by batch, head, query and key; 0 where it broadcasts
    int64_t stride = 1;
    for (int axis = -1; axis >= -tensor.shape.rank(); --axis) {
      if (tensor.shape[axis] != 1) strides[4 + axis] = stride;
      stride *= tensor.shape[axis];
    }
    const int64_t start = q.batch * strides[0] + q.head * strides[1] + q.position * strides[2];
    const int64_t row_stride = strides[q.across_heads ? 1 : 2];
    if (tensor.type == Type::float32 && strides[3]) return {tensor.as<float>() + start, row_stride};
    for (int64_t r = 0; r < (row_stride ? q.count : 1); ++r) {
      float* const to = mask_rows_ + r * stride_;
      const int64_t index = start + r * row_stride;
      if (tensor.type == Type::float32) {
        std::fill_n(to, keys_, tensor.as<float>()[index]);
      } else if (!strides[3]) {
        std::fill_n(to, keys_, tensor.as<uint8_t>()[index] ? 0.f : -INFINITY);
      } else {
        const uint8_t* flags = tensor.as<uint8_t>() + index;
        std::transform(flags, flags + keys_, to, [](uint8_t flag) { return flag ? 0.f : -INFINITY; });
      }
    }
    return {mask_rows_, row_stride ? stride_ : 0};
  }

  int64_t causal_end(const Queries& q, int64_t row) const {
    return std::max<int64_t>(keys_ - in_.call.queries + q.position + (q.across_heads ? 0 : row) + 1, 0);
  }

  // Past this many keys, these queries see none.
  int64_t live_keys(const Queries& q, const Mask& mask) const {
    const std::vector<Step>& steps = in_.op.score_steps;
    const bool mask_is_last = mask.data && !steps.empty() && steps.back().kind == Step::mask;
    int64_t live = 1;
    for (int64_t r = 0; r < (in_.op.causal || mask.stride ? q.count : 1); ++r) {
      int64_t end = in_.op.causal ? causal_end(q, r) : keys_;
      if (mask_is_last) {
        const float* row = mask.data + r * mask.stride;
        const int64_t shown = kernels_.end_above(row, end, kHidden);
        if (shown && row[shown - 1] > kVisible) end = shown;
      }
      live = std::max(live, end);
    }
    return live;
  }

  const AttentionOperands& in_;
  const Kernels& kernels_;
  const int64_t size_, keys_, stride_, padded_size_, most_rows_;
  const bool integer_probabilities_;
  Scratch scratch_;
  HeadMatrix key_matrix_, value_matrix_;
  float *scores_, *mask_rows_, *rows_, *factors_;
  BoundStep steps_[kMaxSteps + 1];
};

}  // namespace

void run_attention(const Attention& op, const AttentionDescriptor& call, Inputs inputs, float* out, float* present_key,
                   float* present_value, const Kernels& kernels, Threads& threads) {
  Scratch scratch;
  AttentionOperands operands{op, call, inputs, kernels, out, present_key, present_value};
  const int64_t heads = call.batch * op.kv_heads, keys = operands.keys(), size = call.head_size;
  if (!heads || !size) return;
  if (!keys) return static_cast<void>(std::fill_n(out, call.out.shape.count(), 0.f));
  if (operands.quantized() && size > kLongestIntegerSum) throw Refusal("int8 heads hold at most 32768 values");
  if (!present_key && (call.past_keys || inputs[Attention::kCos]))
    operands.cached_keys = scratch.take<float>(heads, keys, size);
  if (!present_value && call.past_keys) operands.cached_values = scratch.take<float>(heads, keys, size);
  if (operands.cached_keys || operands.cached_values) {
    parallel_spans(threads, 2 * heads, keys * size, [&](Span span) {
      for (int64_t i = span.begin; i < span.end; ++i)
        operands.fill_cache(i % 2 ? Attention::kValue : Attention::kKey, i / 2);
    });
  }
  if (!call.queries) return;

  // Heads that do not go round evenly are shared, each part packing the keys again.
  const int64_t rows = operands.group() * call.queries, count = std::max(threads.count(), 1);
  const int64_t parts = heads >= 8 * count ? 1 : std::clamp<int64_t>(rows / 48, 1, count / std::gcd(heads, count));
  parallel_spans(threads, heads * parts, (rows / parts + 4) * keys * (1 + size / 16), [&](Span span) {
    HeadWorker worker(operands);
    for (int64_t i = span.begin; i < span.end; ++i) {
      worker.run(i / parts / op.kv_heads, i / parts % op.kv_heads, i % parts, parts);
    }
  });
}

}  // namespace oea::cpu
