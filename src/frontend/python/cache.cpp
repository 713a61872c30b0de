#include "frontend/python/cache.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>

#include "execute/disk_cache.h"

namespace tenun {

void bind_cache(nanobind::module_& core) {
  core.def("cache_folder", DiskCache::default_folder);
  core.def("max_cache_bytes", DiskCache::default_max_bytes);
  core.def("find_cached", [](std::string_view key) -> std::optional<nanobind::bytes> {
    const std::optional<std::string> found = DiskCache(DiskCache::default_folder()).find(digest(key));
    if (!found) return std::nullopt;
    return nanobind::bytes(found->data(), found->size());
  });
  core.def("put_cached", [](std::string_view key, const nanobind::bytes& binary) {
    DiskCache(DiskCache::default_folder()).put(digest(key), {binary.c_str(), binary.size()});
  });
  core.def("shrink_cache", [](int64_t max_bytes) {
    const auto [entries, bytes] = DiskCache(DiskCache::default_folder()).shrink(max_bytes);
    return std::pair(entries, bytes);
  });
}

}  // namespace tenun
