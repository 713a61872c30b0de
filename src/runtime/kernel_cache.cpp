#include "runtime/kernel_cache.h"

#include <exception>

#include "platform/dump.h"
#include "platform/text.h"
#include "platform/thread_pool.h"
#include "runtime/stats.h"
#include "schedule/schedule.h"

namespace tenun {
namespace {

/// All that shapes a binary. The schedule and the target's abilities have left their marks in the kernel.
struct KernelKey {
  std::string_view device;
  std::string_view kernel;

  Digest hash() const { return digest(text("{}\n{}", device, kernel)); }
};

std::string symbol(const Digest& key) { return text("k{}", key); }

template <typename Job, typename Work>
void in_parallel(const std::vector<Job*>& jobs, const Work& work) {
  std::vector<std::exception_ptr> failures(jobs.size());
  parallel_for(std::ssize(jobs), [&](int64_t task, int /*thread*/) {
    try {
      work(*jobs[task]);
    } catch (...) {
      failures[task] = std::current_exception();
    }
  });
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace

struct KernelCache::Job {
  const Nest* nest = nullptr;
  Handle entry = nullptr;
  kernel::Kernel kernel = {};
  Digest key = {};
  std::string binary = {};
  bool compiled = false;
};

KernelCache::KernelCache(Device& device, const Target& target, DiskCache disk)
    : device_(device), target_(target), disk_(std::move(disk)), fingerprint_(device.fingerprint()) {}

void KernelCache::schedule(Job& job) const {
  const Schedule schedule = choose_schedule(*job.nest, target_);
  job.kernel = apply_schedule(*job.nest, schedule, target_);
  kernel::verify(job.kernel);
  const std::string listing = to_text(job.kernel);
  job.key = KernelKey{fingerprint_, listing}.hash();
  if (dumping()) dump(text("kernels/{}.txt", symbol(job.key)), text("{}\n{}\n\n{}", *job.nest, schedule, listing));
}

std::vector<KernelCache::Handle> KernelCache::get(std::span<const Nest* const> nests) {
  forget_unused();
  std::map<Digest, Job> jobs;
  std::vector<Job*> job_of;
  std::vector<Job*> unknown;
  for (const Nest* nest : nests) {
    const auto [found, added] = jobs.try_emplace(digest(to_text(*nest)), Job{nest});
    job_of.push_back(&found->second);
    if (!added) continue;
    found->second.entry = by_nest_[found->first].lock();
    if (!found->second.entry) unknown.push_back(&found->second);
  }
  in_parallel(unknown, [&](Job& job) { schedule(job); });

  std::map<Digest, Job*> makers;
  std::vector<Job*> missing;
  for (Job* job : unknown) {
    job->entry = by_kernel_[job->key].lock();
    if (const auto dtype = missing_type(job->kernel, target_)) {
      job->entry = std::make_shared<Entry>(Entry{job->key, nullptr, dtype});
    }
    if (!job->entry && makers.emplace(job->key, job).second) missing.push_back(job);
  }
  in_parallel(missing, [&](Job& job) {
    std::optional<std::string> binary = dumping() ? std::nullopt : disk_.find(job.key);
    job.compiled = !binary;
    job.binary = binary ? *std::move(binary) : device_.compile(job.kernel, symbol(job.key));
  });
  for (Job* job : missing) {
    job->entry = std::make_shared<Entry>(Entry{job->key, device_.load(job->kernel, symbol(job->key), job->binary)});
    by_kernel_[job->key] = job->entry;
    if (!job->compiled) continue;
    ++stats().kernels_compiled;
    disk_.put(job->key, job->binary);
  }

  for (auto& [nest, job] : jobs) {
    if (!job.entry) job.entry = makers[job.key]->entry;
    by_nest_[nest] = job.entry;
  }
  std::vector<Handle> entries;
  entries.reserve(job_of.size());
  for (const Job* job : job_of) entries.push_back(job->entry);
  return entries;
}

void KernelCache::forget_unused() {
  if (by_nest_.size() < forget_at_) return;
  for (Entries* entries : {&by_nest_, &by_kernel_})
    std::erase_if(*entries, [](const auto& entry) { return entry.second.expired(); });
  forget_at_ = 2 * by_nest_.size() + 1024;
}

}  // namespace tenun
