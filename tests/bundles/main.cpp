// Runs a bundle of a text encoder: main LIBRARY MODEL BATCH LENGTH. It prints the first output.
#include <onnxruntime_cxx_api.h>

#include <cstdio>
#include <string>
#include <vector>

int main(int, char **argv) {
  Ort::Env environment(ORT_LOGGING_LEVEL_ERROR, "bundle");
  environment.DisableTelemetryEvents();
  Ort::SessionOptions options;
  options.RegisterCustomOpsLibrary(argv[1]);
  Ort::Session session(environment, argv[2], options);

  int64_t shape[] = {std::stol(argv[3]), std::stol(argv[4])};
  std::vector<int64_t> ids(shape[0] * shape[1]), mask(ids.size(), 1), types(ids.size());
  for (size_t i = 0; i < ids.size(); i++) ids[i] = 1000 + 37 * i;
  auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  std::vector<Ort::Value> inputs;
  for (auto *data : {&ids, &mask, &types})
    inputs.push_back(Ort::Value::CreateTensor<int64_t>(memory, data->data(), data->size(), shape, 2));

  const char *names[] = {"input_ids", "attention_mask", "token_type_ids", "last_hidden_state"};
  auto outputs = session.Run(Ort::RunOptions(), names, inputs.data(), 3, names + 3, 1);
  const float *values = outputs[0].GetTensorData<float>();
  size_t count = outputs[0].GetTensorTypeAndShapeInfo().GetElementCount();
  for (size_t i = 0; i < count; i++) std::printf("%.9g ", values[i]);
}
