// Runs a fused model from C++, with no Python in the process:
//
//   host LIBRARY MODEL plugin|custom-ops VALUE...
//
// The values are one row of the model's float32 input. The first output is printed, one value a line.
#include <onnxruntime_cxx_api.h>

#include <cstdio>
#include <string>
#include <unordered_map>
#include <vector>

namespace {

void add_as_plugin(Ort::Env& environment, Ort::SessionOptions& options, const char* library) {
  environment.RegisterExecutionProviderLibrary("ascend", library);
  for (const Ort::ConstEpDevice& device : environment.GetEpDevices()) {
    if (std::string(device.EpName()) == "AscendExecutionProvider" &&
        device.Device().Type() == OrtHardwareDeviceType_CPU) {
      const std::unordered_map<std::string, std::string> settings = {{"threads", "2"}};
      options.AppendExecutionProvider_V2(environment, {device}, settings);
    }
  }
}

void run(const char* library, const char* model, bool as_plugin, std::vector<float> row) {
  Ort::Env environment;
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(2);
  if (as_plugin) {
    add_as_plugin(environment, options, library);
  } else {
    options.RegisterCustomOpsLibrary(library);
  }
  Ort::Session session(environment, model, options);

  const int64_t shape[] = {1, static_cast<int64_t>(row.size())};
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  const auto input = Ort::Value::CreateTensor<float>(memory, row.data(), row.size(), shape, 2);
  const std::string input_name = session.GetInputNames()[0], output_name = session.GetOutputNames()[0];
  const char *input_names[] = {input_name.c_str()}, *output_names[] = {output_name.c_str()};
  const auto outputs = session.Run(Ort::RunOptions(), input_names, &input, 1, output_names, 1);

  const size_t count = outputs[0].GetTensorTypeAndShapeInfo().GetElementCount();
  for (size_t index = 0; index < count; ++index) std::printf("%.9g\n", outputs[0].GetTensorData<float>()[index]);
}

}  // namespace

int main(int count, char** arguments) {
  try {
    if (count < 5) throw std::invalid_argument("usage: host LIBRARY MODEL plugin|custom-ops VALUE...");
    std::vector<float> row;
    for (int index = 4; index < count; ++index) row.push_back(std::stof(arguments[index]));
    run(arguments[1], arguments[2], std::string(arguments[3]) == "plugin", row);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
