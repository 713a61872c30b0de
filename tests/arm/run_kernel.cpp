// Runs all tasks of a kernel on arguments that lie in a file. It is compiled for Arm.
//
//     run_kernel LIBRARY NAME TASKS MEMORY OFFSET...
//
// The last offset is that of the scratch memory.

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>

int main(int count, char** words) {
  constexpr int kFirstOffset = 5;
  void* library = dlopen(words[1], RTLD_NOW);
  const auto entry = reinterpret_cast<void (*)(char**, int64_t, char*)>(library ? dlsym(library, words[2]) : nullptr);
  if (entry == nullptr) {
    std::fprintf(stderr, "%s\n", dlerror());
    return 1;
  }
  const int file = open(words[4], O_RDWR);
  auto* memory =
      static_cast<char*>(mmap(nullptr, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  for (int word = kFirstOffset; word < count; ++word) words[word] = memory + std::strtoll(words[word], nullptr, 10);
  const int64_t tasks = std::strtoll(words[3], nullptr, 10);
  for (int64_t task = 0; task < tasks; ++task) entry(words + kFirstOffset, task, words[count - 1]);
}
