// LLVM's RuntimeDyld reads the sections into ordinary memory and relocates them for one block of pages, to which they
// are then copied. So they lie within reach of each other's short offsets, and no page is ever both writable and
// executable, which Apple silicon forbids.

#include "device/cpu/jit.h"

#include <llvm/ExecutionEngine/RuntimeDyld.h>
#include <llvm/Object/ObjectFile.h>
#include <llvm/Support/Memory.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <vector>

#include "emit/llvm_object.h"
#include "platform/error.h"
#include "platform/files.h"
#include "platform/library.h"

namespace tenun {
namespace {

using llvm::sys::Memory;

[[noreturn]] void fail(std::string_view reason) { throw Error("cannot load a kernel: {}", reason); }

template <typename Function>
uintptr_t address_of(Function* function) {
  return reinterpret_cast<uintptr_t>(function);
}

using Addresses = std::map<std::string, uintptr_t>;

/// All that LLVM makes a kernel call, where the processor has no instruction for it.
Addresses list_runtime() {
  Addresses functions = {
      {"memcpy", address_of(std::memcpy)}, {"memmove", address_of(std::memmove)}, {"memset", address_of(std::memset)}};
  const auto add = [&](const std::string& name, auto function) {
    functions[name] = address_of<double(double)>(function);
    functions[name + "f"] = address_of<float(float)>(function);
  };
  add("ceil", [](auto x) { return std::ceil(x); });
  add("floor", [](auto x) { return std::floor(x); });
  add("rint", [](auto x) { return std::rint(x); });
  add("trunc", [](auto x) { return std::trunc(x); });
  functions["fmod"] = address_of(+[](double x, double y) { return std::fmod(x, y); });
  functions["fmodf"] = address_of(+[](float x, float y) { return std::fmod(x, y); });
#ifdef _WIN32
  // A frame of more than a page must touch its pages in order, since the stack grows by one guard page at a time.
  void (*probe_stack)() = nullptr;
  Library({"ntdll.dll"}, "It is a part of Windows.").find(probe_stack, "__chkstk");
  functions["__chkstk"] = address_of(probe_stack);
#endif
  return functions;
}

class Linker final : public llvm::RuntimeDyld::MemoryManager, public llvm::JITSymbolResolver {
 public:
  explicit Linker(const Addresses& runtime) : runtime_(runtime) {}

  std::shared_ptr<void> link(const std::string& entry, const llvm::object::ObjectFile& object) {
    prefix_ = object.isMachO() ? "_" : "";
    llvm::RuntimeDyld loader(*this, *this);
    loader.loadObject(object);
    if (loader.hasError()) fail(loader.getErrorString());

    std::error_code error;
    const auto pages = std::make_shared<llvm::sys::OwningMemoryBlock>(
        Memory::allocateMappedMemory(bytes_, nullptr, Memory::MF_READ | Memory::MF_WRITE, error));
    if (error) throw OutOfMemoryError("there is no memory for a kernel's code: {}", to_utf8(error));
    auto* base = static_cast<uint8_t*>(pages->base());
    for (const auto& [offset, bytes] : sections_) loader.mapSectionAddress(bytes.data(), address_of(base + offset));
    loader.resolveRelocations();
    if (loader.hasError()) fail(loader.getErrorString());
    for (const auto& [offset, bytes] : sections_) std::ranges::copy(bytes, base + offset);
    // This also has the processor forget what its cache of instructions holds for these addresses.
    error = Memory::protectMappedMemory(pages->getMemoryBlock(), Memory::MF_READ | Memory::MF_EXEC);
    if (error) fail(text("the system does not let this process run generated code ({})", to_utf8(error)));

    const uint64_t address = loader.getSymbol(prefix_ + entry).getAddress();
    if (address == 0) fail(text("it does not define {}", entry));
    return {pages, base + (address - address_of(base))};
  }

 private:
  struct Section {
    size_t offset;
    std::vector<uint8_t> bytes;
  };

  uint8_t* allocateCodeSection(uintptr_t size, unsigned alignment, unsigned /*id*/, llvm::StringRef /*name*/) override {
    const size_t offset = llvm::alignTo(bytes_, std::max(alignment, 1U));
    bytes_ = offset + size;
    sections_.push_back({offset, std::vector<uint8_t>(size)});
    return sections_.back().bytes.data();
  }
  /// Kernels have no variables, so only the loader writes even to a section that is declared writable.
  uint8_t* allocateDataSection(uintptr_t size, unsigned alignment, unsigned id, llvm::StringRef name,
                               bool /*is_read_only*/) override {
    return allocateCodeSection(size, alignment, id, name);
  }
  // Nothing is thrown through a kernel.
  void registerEHFrames(uint8_t* /*frames*/, uint64_t /*address*/, size_t /*size*/) override {}
  void deregisterEHFrames() override {}
  bool finalizeMemory(std::string* /*message*/) override { return false; }

  void lookup(const LookupSet& names, OnResolvedFunction answer) override {
    LookupResult found;
    for (const llvm::StringRef name : names) {
      const auto function = runtime_.find(name.substr(prefix_.size()).str());
      if (function == runtime_.end()) return answer(llvm::createStringError("it calls " + name + ", which is unknown"));
      found[name] = {function->second, llvm::JITSymbolFlags::Exported};
    }
    answer(std::move(found));
  }
  /// Each object keeps its own copy of a constant that COFF would let objects share.
  llvm::Expected<LookupSet> getResponsibilitySet(const LookupSet& names) override { return names; }

  const Addresses& runtime_;
  std::string prefix_;  ///< Of the symbols of C.
  std::vector<Section> sections_;
  size_t bytes_ = 0;
};

}  // namespace

std::shared_ptr<void> load_object(const std::string& entry, std::string_view object) {
  initialize_llvm();
  // A copy, since the reader needs its bytes aligned.
  const std::unique_ptr<llvm::MemoryBuffer> bytes = llvm::MemoryBuffer::getMemBufferCopy(object);
  auto file = llvm::object::ObjectFile::createObjectFile(*bytes);
  if (!file) fail(llvm::toString(file.takeError()));
  static const Addresses runtime = list_runtime();
  return Linker(runtime).link(entry, **file);
}

}  // namespace tenun
