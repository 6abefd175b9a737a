// Somebody else's custom-op library, with one operator: other.Twice.
#define ORT_API_MANUAL_INIT
#include <onnxruntime_lite_custom_op.h>

namespace {

void twice(const Ort::Custom::Tensor<float>& x, Ort::Custom::Tensor<float>& y) {
  float* doubled = y.Allocate(x.Shape());
  for (int64_t index = 0; index < x.NumberOfElement(); ++index) doubled[index] = 2 * x.Data()[index];
}

}  // namespace

extern "C" OrtStatus* RegisterCustomOps(OrtSessionOptions* options, const OrtApiBase* base) {
  Ort::InitApi(base->GetApi(ORT_API_VERSION));
  auto& domain = *new Ort::CustomOpDomain("other");
  domain.Add(Ort::Custom::CreateLiteCustomOp("Twice", "CPUExecutionProvider", twice));
  return Ort::GetApi().AddCustomOpDomain(options, domain);
}
