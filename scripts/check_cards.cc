// Calls the XLA GPU compiler in TensorFlow's wheel, which needs no card and no driver.
// check_cards.py builds and loads this. The interface is internal, so check_cards pins TensorFlow.

#include <map>
#include <string>

#include "xla/backends/gpu/target_config/target_config.h"
#include "xla/debug_options_flags.h"
#include "xla/service/compiler.h"
#include "xla/service/gpu_topology.h"
#include "xla/stream_executor/cuda/cuda_platform_id.h"

#define OR_RETURN(name, call)                    \
  auto name##_or = call;                         \
  if (!name##_or.ok()) return name##_or.status(); \
  auto name = *std::move(name##_or)

namespace {

using xla::gpu::GpuModel;

absl::StatusOr<xla::gpu::GpuTargetConfig> Describe(const std::string& card) {
  // XLA has no description of a T4, so it gets a V100's with a T4's capability and shared memory.
  // The RTX PRO 6000 has the chip of an RTX 5090, and so capability 12.0.
  const std::map<std::string, GpuModel> models = {{"V100", GpuModel::V100},
                                                  {"T4", GpuModel::V100},
                                                  {"A100", GpuModel::A100_SXM_40},
                                                  {"H100", GpuModel::H100_SXM},
                                                  {"B200", GpuModel::B200},
                                                  {"RTX50", GpuModel::RTX6000PRO}};
  OR_RETURN(description, xla::gpu::GetGpuTargetConfig(models.at(card)));
  if (card == "T4") {
    auto* device = description.mutable_gpu_device_info();
    device->mutable_cuda_compute_capability()->set_minor(5);
    device->set_shared_memory_per_core(64 * 1024);
    device->set_shared_memory_per_block_optin(64 * 1024);
  }
  return xla::gpu::GpuTargetConfig::FromProto(description);
}

absl::Status Compile(const std::string& hlo, const std::string& card) {
  xla::HloModuleProto proto;
  if (!proto.ParseFromString(hlo)) return absl::InvalidArgumentError("this is not serialised HLO");
  OR_RETURN(config,
            xla::HloModule::CreateModuleConfigFromProto(proto, xla::GetDebugOptionsFromFlags()));
  OR_RETURN(module, xla::HloModule::CreateFromProto(proto, config));
  OR_RETURN(target, Describe(card));
  OR_RETURN(compiler, xla::Compiler::GetForPlatform(stream_executor::cuda::kCudaPlatformId));
  xla::Compiler::CompileOptions options;
  options.gpu_topology = xla::GetSingleDeviceGpuTopology("", target);
  OR_RETURN(optimised, compiler->RunHloPasses(std::move(module), nullptr, options));
  return compiler->RunBackend(std::move(optimised), nullptr, options).status();
}

}  // namespace

// Gives what went wrong, or null.
extern "C" const char* compile(const char* hlo, size_t size, const char* card) {
  static std::string failure;
  absl::Status status = Compile(std::string(hlo, size), card);
  failure = status.ToString();
  return status.ok() ? nullptr : failure.c_str();
}
