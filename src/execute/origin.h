#pragma once

#include <functional>
#include <memory>
#include <string>

namespace tenun {

/// What in the user's program made a node. It rides beside the node, and is part of no cache's key. Either part may be
/// empty.
struct Origin {
  std::string operation;  ///< In the front end's words, such as "argmax".
  std::string place;      ///< Such as "train.py:12".
};

/// "argmax at train.py:12"
std::string to_text(const Origin& origin);

/// The line of the user's program that this thread is running, as the language's binding tells it. That may wait for
/// the language's own lock, so the caller must hold none.
std::string program_line();
void set_program_line(std::string (*find)());

/// Whether every node gets an origin, as in check mode and in a front end's profile. Otherwise only requirements do.
bool traces_origins();
void trace_origins();

/// A front end keeps one while it records an operation. Of several on one thread, the outermost counts.
class OriginScope {
 public:
  /// `describe` is called at most once, with no lock held, and only if an origin is needed.
  explicit OriginScope(std::function<Origin()> describe);
  ~OriginScope();
  OriginScope(const OriginScope&) = delete;
  OriginScope& operator=(const OriginScope&) = delete;

  /// This thread's origin if it has been described already, and otherwise null.
  static std::shared_ptr<const Origin> known();
  /// Describes it if need be. Outside any scope, it is the program's line alone.
  static std::shared_ptr<const Origin> find();

 private:
  std::function<Origin()> describe_;
  std::shared_ptr<const Origin> origin_;
};

}  // namespace tenun
