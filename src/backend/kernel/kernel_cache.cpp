#include "backend/kernel/kernel_cache.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "execute/stats.h"
#include "platform/dump.h"
#include "platform/error.h"
#include "platform/interrupt.h"
#include "platform/system.h"
#include "platform/text.h"
#include "platform/thread.h"
#include "platform/thread_pool.h"

namespace tenun {
namespace {

/// All that shapes a binary. The schedule and the target's abilities have left their marks in the kernel.
struct KernelKey {
  std::string_view device;
  std::string_view kernel;

  Digest hash() const { return digest(text("{}\n{}", device, kernel)); }
};

std::string symbol(const Digest& key) { return text("k{}", key); }

template <typename Jobs, typename Work>
void in_parallel(Jobs& jobs, CompileWatch& watch, const Work& work) {
  const int64_t batch = int64_t{16} * thread_count();  // Ctrl-C is heeded between batches.
  std::vector<std::exception_ptr> failures(jobs.size());
  for (int64_t first = 0; first < std::ssize(jobs); first += batch) {
    throw_if_interrupted();
    const auto start = std::chrono::steady_clock::now();
    parallel_for(std::min<int64_t>(batch, std::ssize(jobs) - first), [&](int64_t task, int /*thread*/) {
      with_large_stack([&] {
        try {
          work(jobs[first + task]);
        } catch (...) {
          failures[first + task] = std::current_exception();
        }
      });
    });
    if (watch.add(start, std::chrono::steady_clock::now())) {
      warn("compiling kernels for this program. They are kept on disk, so later runs start sooner.");
    }
  }
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

Target target_for(const Device& device, const KernelOptions& options) {
  Target target = options.target.value_or(device.target());
  if (!options.optimizations.has(Optimization::MatmulInstructions)) target.matmul_instructions.clear();
  return target;
}

}  // namespace

KernelCache::KernelCache(Device& device, const KernelOptions& options)
    : device_(device),
      target_(target_for(device, options)),
      candidate_(options.candidate),
      disk_(options.cache_folder),
      fingerprint_(text("{}\n{}", device.fingerprint(), device.target())),
      tuner_(device, disk_, text("{}\n{}", fingerprint_, target_), options.tuning_budget) {}

std::vector<KernelHandle> KernelCache::get(std::span<const Nest* const> nests,
                                           std::span<const std::span<const int64_t>> sizes) {
  forget_unused();
  struct Wanted {
    Tuner::Choice choice;
    KernelHandle entry = nullptr;
  };
  std::map<Digest, Wanted> wanted;
  std::vector<const Wanted*> by_position;
  std::vector<Tuner::Choice*> unknown;
  std::vector<Digest> unknown_keys;
  for (const Nest* nest : nests) {
    const auto [found, added] = wanted.try_emplace(digest(to_text(*nest)), Wanted{{nest}});
    auto& [key, one] = *found;
    if (added && !sizes.empty()) one.choice.sizes = sizes[by_position.size()];
    by_position.push_back(&one);
    ++one.choice.launches;
    if (!added) continue;
    one.entry = by_nest_[key].lock();
    if (one.entry) continue;
    unknown.push_back(&one.choice);
    unknown_keys.push_back(key);
  }

  choose_schedules(unknown);
  const std::vector<KernelHandle> built = build_chosen(unknown);
  for (size_t job = 0; job < built.size(); ++job)
    by_nest_[unknown_keys[job]] = wanted[unknown_keys[job]].entry = built[job];

  std::vector<KernelHandle> entries;
  entries.reserve(by_position.size());
  for (const Wanted* one : by_position) entries.push_back(one->entry);
  return entries;
}

void KernelCache::choose_schedules(std::span<Tuner::Choice* const> choices) {
  in_parallel(choices, watch_, [&](Tuner::Choice* choice) {
    choice->candidates = candidate_schedules(*choice->nest, target_);
    choice->chosen = candidate_.value_or(0) % choice->candidates.size();
  });
  if (candidate_) return;
  tuner_.choose(choices, [&](std::span<Tuner::Choice* const> some) { return build_candidates(some); });
}

std::vector<KernelHandle> KernelCache::build_chosen(std::span<Tuner::Choice* const> choices) {
  const auto job_for = [](const Tuner::Choice* choice) {
    return Job{choice->nest, &choice->candidates[choice->chosen]};
  };
  std::vector<Job> jobs;
  std::ranges::transform(choices, std::back_inserter(jobs), job_for);
  std::vector<KernelHandle> built = build(jobs);
  for (size_t each = 0; each < choices.size(); ++each) {
    Tuner::Choice& choice = *choices[each];
    for (size_t tried = 1; !built[each]; ++tried) {
      if (tried == choice.candidates.size()) throw DeviceError("{}", last_rejection_);
      choice.chosen = (choice.chosen + 1) % choice.candidates.size();
      Job job = job_for(&choice);
      built[each] = build({&job, 1})[0];
    }
  }
  report_rejection();
  return built;
}

void KernelCache::report_rejection() {
  if (last_rejection_.empty() || std::exchange(has_reported_, true)) return;
  warn(text("the driver rejected a kernel, so another takes its place. {}",
            last_rejection_.substr(0, last_rejection_.find('\n'))));
}

std::vector<Tuner::Programs> KernelCache::build_candidates(std::span<Tuner::Choice* const> choices) {
  std::vector<Job> jobs;
  for (const Tuner::Choice* choice : choices) {
    for (const Schedule& schedule : choice->candidates) jobs.push_back({choice->nest, &schedule});
  }
  const std::vector<KernelHandle> entries = build(jobs);
  auto entry = entries.begin();
  std::vector<Tuner::Programs> programs;
  for (const Tuner::Choice* choice : choices) {
    for (auto& program : programs.emplace_back(choice->candidates.size())) {
      if (*entry) program = {*entry, (*entry)->program.get()};
      ++entry;
    }
  }
  return programs;
}

void KernelCache::write_kernel(Job& job) const {
  job.kernel = apply_schedule(*job.nest, *job.schedule, target_);
  kernel::verify(job.kernel);
  const std::string listing = to_text(job.kernel);
  job.key = KernelKey{fingerprint_, listing}.hash();
  if (dumping()) dump(text("kernels/{}.txt", symbol(job.key)), text("{}\n{}\n\n{}", *job.nest, *job.schedule, listing));
}

void KernelCache::compile(Job& job) const {
  std::optional<std::string> binary = dumping() ? std::nullopt : disk_.find(job.key);
  job.compiled = !binary;
  try {
    job.binary = binary ? *std::move(binary) : device_.compile(job.kernel, symbol(job.key));
  } catch (const DeviceError& error) {
    job.rejection = error.what();
  }
}

KernelHandle KernelCache::load(Job& job) {
  std::unique_ptr<Program> program;
  try {
    if (!job.rejection) program = device_.load(job.kernel, symbol(job.key), job.binary);
  } catch (const DeviceError& error) {
    job.rejection = error.what();
  }
  if (job.rejection) {
    last_rejection_ = *job.rejection;
    return nullptr;
  }
  if (job.compiled) {
    ++stats().kernels_compiled;
    disk_.put(job.key, job.binary);
  }
  return std::make_shared<CompiledKernel>(CompiledKernel{job.key, std::move(program)});
}

std::vector<KernelHandle> KernelCache::build(std::span<Job> jobs) {
  in_parallel(jobs, watch_, [&](Job& job) { write_kernel(job); });
  std::map<Digest, KernelHandle> entries;
  std::vector<Job*> missing;
  for (Job& job : jobs) {
    const auto [found, added] = entries.try_emplace(job.key, by_kernel_[job.key].lock());
    if (!added || found->second) continue;
    if (const std::optional<DType> dtype = missing_type(job.kernel, target_)) {
      found->second = std::make_shared<CompiledKernel>(CompiledKernel{job.key, nullptr, text("the type {}", *dtype)});
    } else if (loops_too_long(job.kernel, target_)) {
      found->second = std::make_shared<CompiledKernel>(CompiledKernel{job.key, nullptr, "loops that are long enough"});
    } else {
      missing.push_back(&job);
    }
  }
  in_parallel(missing, watch_, [&](Job* job) { compile(*job); });
  for (Job* job : missing) by_kernel_[job->key] = entries[job->key] = load(*job);
  std::vector<KernelHandle> result;
  result.reserve(jobs.size());
  for (const Job& job : jobs) result.push_back(entries[job.key]);
  return result;
}

void KernelCache::forget_unused() {
  if (by_nest_.size() < forget_at_) return;
  for (Entries* entries : {&by_nest_, &by_kernel_})
    std::erase_if(*entries, [](const auto& entry) { return entry.second.expired(); });
  forget_at_ = 2 * by_nest_.size() + 1024;
}

}  // namespace tenun
