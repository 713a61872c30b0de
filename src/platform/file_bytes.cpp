#include "platform/file_bytes.h"

#include "platform/error.h"

#ifdef _WIN32

#include <fstream>

namespace tenun {

FileBytes::FileBytes(const std::filesystem::path& file) {
  std::error_code error;
  const size_t size = std::filesystem::file_size(file, error);
  if (error) throw UsageError("cannot read {}: {}", file.string(), error.message());
  copy_ = std::make_unique_for_overwrite<std::byte[]>(size);
  bytes_ = {copy_.get(), size};
  if (!std::ifstream(file, std::ios::binary).read(reinterpret_cast<char*>(copy_.get()), std::ssize(bytes_))) {
    throw UsageError("cannot read {}: {}", file.string(), std::generic_category().message(errno));
  }
}

FileBytes::~FileBytes() = default;
void release_mapped(std::span<const std::byte> /*part*/) {}

}  // namespace tenun

#else

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "platform/system.h"

namespace tenun {
namespace {

namespace fs = std::filesystem;

/// A smaller file is held in memory, which costs little.
constexpr size_t kMinMapped = size_t{8} << 20;
constexpr size_t kChunk = size_t{128} << 10;

struct Descriptor {
  int number;
  ~Descriptor() {
    if (number >= 0) close(number);
  }
};

class Reader {
 public:
  // Opening a pipe would wait for its writer, without O_NONBLOCK.
  explicit Reader(const fs::path& file) : file_(file), opened_{open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)} {
    struct stat status{};
    if (opened_.number < 0 || fstat(opened_.number, &status) != 0) fail(std::generic_category().message(errno));
    if (!S_ISREG(status.st_mode)) fail("it is not a regular file");
    size_ = static_cast<size_t>(status.st_size);
  }

  size_t size() const { return size_; }

  void read(size_t offset, std::span<std::byte> to) const {
    for (size_t done = 0; done < to.size();) {
      const size_t wanted = std::min(kChunk, to.size() - done);
      const ssize_t count = pread(opened_.number, &to[done], wanted, static_cast<off_t>(offset + done));
      if (count == 0) fail("it has shrunk while being read");
      if (count < 0 && errno != EINTR) fail(std::generic_category().message(errno));
      if (count > 0) done += count;
    }
  }

 private:
  [[noreturn]] void fail(std::string_view reason) const {
    throw UsageError("cannot read {}: {}", file_.string(), reason);
  }

  const fs::path& file_;
  Descriptor opened_;
  size_t size_ = 0;
};

/// A copy may take half of the free space. Passing the process's limit on files would end it with a signal.
bool has_room(const fs::path& folder, size_t bytes) {
  std::error_code error;
  const uintmax_t available = fs::space(folder, error).available;
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  return !error && bytes <= available / 2 && bytes <= limit.rlim_cur;
}

/// Null if there is no room for the copy.
const std::byte* map_private_copy(const Reader& source) {
  // Many systems keep /tmp in memory.
  const fs::path folder = environment_variable("TMPDIR").value_or("/var/tmp");
  if (!has_room(folder, source.size())) return nullptr;
  std::string name = folder / "tenun-XXXXXX";
  const Descriptor copy{mkostemp(name.data(), O_CLOEXEC)};
  if (copy.number < 0) return nullptr;
  unlink(name.c_str());
  std::vector<std::byte> chunk;
  for (size_t done = 0; done < source.size(); done += chunk.size()) {
    chunk.resize(std::min(kChunk, source.size() - done));
    source.read(done, chunk);
    if (write(copy.number, chunk.data(), chunk.size()) != std::ssize(chunk)) return nullptr;
  }
  const void* mapping = mmap(nullptr, source.size(), PROT_READ, MAP_PRIVATE, copy.number, 0);
  return mapping == MAP_FAILED ? nullptr : static_cast<const std::byte*>(mapping);
}

}  // namespace

FileBytes::FileBytes(const fs::path& file) {
  const Reader source(file);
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
  if (is_mapped()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

void release_mapped(std::span<const std::byte> part) {
  const size_t into_page = reinterpret_cast<uintptr_t>(part.data()) % sysconf(_SC_PAGESIZE);
  madvise(const_cast<std::byte*>(part.data()) - into_page, part.size() + into_page, MADV_DONTNEED);
}

}  // namespace tenun

#endif
