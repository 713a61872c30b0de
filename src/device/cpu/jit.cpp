#include "device/cpu/jit.h"

#include <llvm/ExecutionEngine/Orc/LLJIT.h>
#include <llvm/Support/MemoryBuffer.h>

#include "emit/llvm_object.h"
#include "platform/error.h"

namespace tenun {
namespace {

void check(llvm::Error error) {
  if (error) throw Error("cannot load a kernel: {}", llvm::toString(std::move(error)));
}

template <typename T>
T checked(llvm::Expected<T> result) {
  check(result.takeError());
  return std::move(*result);
}

class TrackedCode final : public Jit::Code {
 public:
  TrackedCode(uintptr_t address, llvm::orc::ResourceTrackerSP tracker) : Code(address), tracker_(std::move(tracker)) {}
  ~TrackedCode() override { llvm::consumeError(tracker_->remove()); }

 private:
  llvm::orc::ResourceTrackerSP tracker_;
};

}  // namespace

struct Jit::Session {
  std::unique_ptr<llvm::orc::LLJIT> jit;
};

Jit::Jit() {
  initialize_llvm();
  session_ = std::make_unique<Session>(
      Session{checked(llvm::orc::LLJITBuilder().setPlatformSetUp(llvm::orc::setUpInactivePlatform).create())});
}

Jit::~Jit() = default;

std::unique_ptr<Jit::Code> Jit::load(const std::string& entry, std::string_view object) {
  llvm::orc::LLJIT& jit = *session_->jit;
  llvm::orc::ResourceTrackerSP tracker = jit.getMainJITDylib().createResourceTracker();
  check(jit.addObjectFile(tracker, llvm::MemoryBuffer::getMemBufferCopy(object)));
  auto address = jit.lookup(entry);
  if (!address) llvm::consumeError(tracker->remove());
  return std::make_unique<TrackedCode>(checked(std::move(address)).getValue(), std::move(tracker));
}

}  // namespace tenun
