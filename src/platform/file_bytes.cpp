#include "platform/file_bytes.h"

#ifdef _WIN32
#include <windows.h>
#else
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>
#endif

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <random>
#include <vector>

#include "platform/error.h"
#include "platform/files.h"
#include "platform/system.h"

namespace tenun {
namespace {

namespace fs = std::filesystem;

/// A smaller file is held in memory, which costs little.
constexpr size_t kMinMapped = size_t{8} << 20;
constexpr size_t kChunk = size_t{128} << 10;

class Reader {
 public:
  explicit Reader(const fs::path& file) : file_(file) {
    std::error_code error;
    const bool is_regular = fs::is_regular_file(file, error);
    if (error) fail(to_utf8(error));
    if (!is_regular) fail("it is not a regular file");  // Opening a pipe would wait for its writer.
    stream_.open(file, std::ios::binary | std::ios::ate);
    if (!stream_) fail(std::generic_category().message(errno));
    size_ = static_cast<size_t>(stream_.tellg());
  }

  size_t size() const { return size_; }

  void read(size_t offset, std::span<std::byte> to) {
    stream_.seekg(static_cast<std::streamoff>(offset));
    for (size_t done = 0; done < to.size(); done += kChunk) {
      const auto wanted = static_cast<std::streamsize>(std::min(kChunk, to.size() - done));
      if (stream_.read(reinterpret_cast<char*>(&to[done]), wanted)) continue;
      fail(stream_.eof() ? "it has shrunk while being read" : std::generic_category().message(errno));
    }
  }

 private:
  [[noreturn]] void fail(std::string_view reason) const {
    throw UsageError("cannot read {}: {}", to_utf8(file_), reason);
  }

  const fs::path& file_;
  std::ifstream stream_;
  size_t size_ = 0;
};

/// A copy may take half of the free space.
bool has_room(const fs::path& folder, size_t bytes) {
  std::error_code error;
  const uintmax_t available = fs::space(folder, error).available;
  return !error && bytes <= available / 2;
}

#ifdef _WIN32

/// It goes when it is neither open nor mapped, also if the process is killed. If it cannot be made, nothing can be
/// appended.
class TemporaryFile {
 public:
  explicit TemporaryFile(size_t bytes) {
    std::error_code error;
    const fs::path folder = fs::temp_directory_path(error);
    if (error || !has_room(folder, bytes)) return;
    const fs::path name = folder / text("tenun-{:08x}", std::random_device()());
    file_ = CreateFileW(name.c_str(), GENERIC_READ | GENERIC_WRITE, 0, nullptr, CREATE_NEW,
                        FILE_ATTRIBUTE_TEMPORARY | FILE_FLAG_DELETE_ON_CLOSE, nullptr);
  }
  ~TemporaryFile() {
    if (file_ != INVALID_HANDLE_VALUE) CloseHandle(file_);
  }

  bool append(std::span<const std::byte> bytes) const {
    DWORD written = 0;
    return WriteFile(file_, bytes.data(), static_cast<DWORD>(bytes.size()), &written, nullptr) &&
           written == bytes.size();
  }

  const void* map(size_t bytes) const {
    const HANDLE mapping = CreateFileMappingW(file_, nullptr, PAGE_READONLY, 0, 0, nullptr);
    if (mapping == nullptr) return nullptr;
    const void* view = MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, bytes);
    CloseHandle(mapping);
    return view;
  }

 private:
  HANDLE file_ = INVALID_HANDLE_VALUE;
};

void unmap(std::span<const std::byte> bytes) { UnmapViewOfFile(bytes.data()); }

#else

/// It has no name. If it cannot be made, nothing can be appended.
class TemporaryFile {
 public:
  explicit TemporaryFile(size_t bytes) {
    // Many systems keep /tmp in memory.
    const fs::path folder = environment_variable("TMPDIR").value_or("/var/tmp");
    // Passing the process's limit on files would end it with a signal.
    rlimit limit{};
    getrlimit(RLIMIT_FSIZE, &limit);
    if (!has_room(folder, bytes) || bytes > limit.rlim_cur) return;
    std::string name = folder / "tenun-XXXXXX";
    file_ = mkostemp(name.data(), O_CLOEXEC);
    if (file_ >= 0) unlink(name.c_str());
  }
  ~TemporaryFile() {
    if (file_ >= 0) close(file_);
  }

  bool append(std::span<const std::byte> bytes) const {
    return file_ >= 0 && write(file_, bytes.data(), bytes.size()) == std::ssize(bytes);
  }

  const void* map(size_t bytes) const {
    const void* mapping = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, file_, 0);
    return mapping == MAP_FAILED ? nullptr : mapping;
  }

 private:
  int file_ = -1;
};

void unmap(std::span<const std::byte> bytes) { munmap(const_cast<std::byte*>(bytes.data()), bytes.size()); }

#endif

/// Null if there is no room for the copy.
const std::byte* map_private_copy(Reader& source) {
  const TemporaryFile copy(source.size());
  std::vector<std::byte> chunk;
  for (size_t done = 0; done < source.size(); done += chunk.size()) {
    chunk.resize(std::min(kChunk, source.size() - done));
    source.read(done, chunk);
    if (!copy.append(chunk)) return nullptr;
  }
  return static_cast<const std::byte*>(copy.map(source.size()));
}

}  // namespace

FileBytes::FileBytes(const fs::path& file) {
  Reader source(file);
  const size_t size = source.size();
  if (const std::byte* mapping = size < kMinMapped ? nullptr : map_private_copy(source)) {
    bytes_ = {mapping, size};
    return;
  }
  copy_ = std::make_unique_for_overwrite<std::byte[]>(size);
  bytes_ = {copy_.get(), size};
  source.read(0, {copy_.get(), size});
}

FileBytes::~FileBytes() {
  if (is_mapped()) unmap(bytes_);
}

void release_mapped(std::span<const std::byte> part) {
#ifdef _WIN32
  // For pages that are not locked, this takes them out of the working set.
  VirtualUnlock(const_cast<std::byte*>(part.data()), part.size());
#else
  const size_t into_page = reinterpret_cast<uintptr_t>(part.data()) % sysconf(_SC_PAGESIZE);
  madvise(const_cast<std::byte*>(part.data()) - into_page, part.size() + into_page, MADV_DONTNEED);
#endif
}

}  // namespace tenun
