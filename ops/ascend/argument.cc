#include "ops/ascend/argument.h"

#include "ops/ascend/cann.h"

namespace oea::ascend {

Shape Argument::storage() const { return nz ? Shape{ceil_div(shape[1], 32), ceil_div(shape[0], 16), 16, 32} : shape; }

Argument reshaped(Inputs inputs, int slot, const Shape& shape) {
  if (!inputs[slot]) return {};
  return {inputs[slot].type, shape, false, Argument::verbatim, {slot, -1}, 0};
}

acl::DataType acl_type(Type type) {
  constexpr std::pair<Type, acl::DataType> kTypes[] = {
      {Type::int8, acl::kInt8},
      {Type::float32, acl::kFloat},
      {Type::int32, acl::kInt32},
      {Type::float16, acl::kFloat16},
      {Type::bfloat16, acl::kBfloat16},
      {Type::uint64, acl::kUint64},
      {Type::int4, acl::kInt4},
      {Type::hifloat8, acl::kHifloat8},
      {Type::float8_e5m2, acl::kFloat8E5m2},
      {Type::float8_e4m3fn, acl::kFloat8E4m3fn},
      {Type::float8_e8m0fnu, acl::kFloat8E8m0},
      {Type::float4_e2m1fn, acl::kFloat4E2m1},
  };
  for (const auto& [ours, theirs] : kTypes) {
    if (ours == type) return theirs;
  }
  throw std::logic_error(std::string("no mode sends ") + name_of(type) + " to the chip");
}

Descriptor describe(const Argument& argument, void* device) {
  const acl::Api& api = cann().api;
  if (!argument) return {nullptr, api.aclDestroyTensor};
  const Shape &shape = argument.shape, storage = argument.storage();
  Shape strides = shape;
  strides[-1] = 1;
  for (int axis = shape.rank() - 2; axis >= 0; --axis) strides[axis] = strides[axis + 1] * shape[axis + 1];
  acl::Tensor* tensor =
      api.aclCreateTensor(shape.begin(), shape.rank(), acl_type(argument.type), strides.begin(), 0,
                          argument.nz ? acl::kFractalNz : acl::kNd, storage.begin(), storage.rank(), device);
  if (!tensor) throw DeviceError(describe_failure("aclCreateTensor", acl::kSuccess));
  return {tensor, api.aclDestroyTensor};
}

}  // namespace oea::ascend
