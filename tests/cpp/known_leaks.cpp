/// LeakSanitizer asks this for the leaks to ignore: those inside drivers and the LLVM that they load. The validation
/// layer still reports any of Tenun's Vulkan objects that outlives its device.
extern "C" const char* __lsan_default_suppressions() {
  return "leak:libvulkan_lvp.so\nleak:libpocl.so\nleak:libLLVM-\n";
}
