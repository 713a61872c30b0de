#include "setup/settings.h"

#include <charconv>
#include <map>
#include <sstream>

#include "platform/error.h"
#include "platform/files.h"

namespace tenun {
namespace {

constexpr size_t kFormat = 1;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

std::string trimmed(std::string words) {
  words.erase(words.find_last_not_of(" \t\r") + 1);
  return words.erase(0, words.find_first_not_of(" \t"));
}

/// The `key = value` lines of a file. Errors give the problem alone.
class Entries {
 public:
  explicit Entries(const std::string& content) {
    std::istringstream lines(content.substr(content.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0));
    std::string line;
    for (int number = 1; std::getline(lines, line); ++number) {
      line = trimmed(line);
      if (line.empty() || line.starts_with('#')) continue;
      const size_t sign = line.find('=');
      const bool added = sign != std::string::npos &&
                         values_.emplace(trimmed(line.substr(0, sign)), trimmed(line.substr(sign + 1))).second;
      if (!added && bad_line_ == 0) bad_line_ = number;
    }
  }

  std::string take(const std::string& key) {
    const auto entry = values_.extract(key);
    if (!entry) throw UsageError("is damaged: it has no '{}'", key);
    return entry.mapped();
  }

  size_t take_number(const std::string& key) {
    const std::string digits = take(key);
    size_t number = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
    if (error != std::errc() || end != digits.data() + digits.size())
      throw UsageError("is damaged: its '{}' is no number", key);
    return number;
  }

  void finish() const {
    if (bad_line_ != 0) throw UsageError("is damaged: line {} is no 'key = value', or repeats a key", bad_line_);
    if (!values_.empty()) throw UsageError("is damaged: it has a key beside format, driver, description and ordinal");
  }

 private:
  std::map<std::string, std::string> values_;
  int bad_line_ = 0;
};

/// The format is judged first, since a newer one may have any other lines.
Settings parse(const std::string& content) {
  if (content.find('\0') != std::string::npos) throw UsageError("is not text in UTF-8");
  Entries entries(content);
  const size_t format = entries.take_number("format");
  if (format > kFormat)
    throw UsageError("has format {}, from a newer Tenun; this one reads format {}", format, kFormat);
  if (format == 0) throw UsageError("is damaged: there is no format 0");
  Settings settings{entries.take("driver"), entries.take("description"), entries.take_number("ordinal")};
  entries.finish();
  return settings;
}

}  // namespace

std::optional<std::filesystem::path> settings_file() {
  const std::optional<std::filesystem::path> folder = user_settings_folder();
  return folder ? std::optional(*folder / "tenun" / "settings.ini") : std::nullopt;
}

std::optional<Settings> read_settings(const std::filesystem::path& file) {
  if (std::error_code error; !std::filesystem::exists(file, error)) return std::nullopt;
  try {
    const std::optional<std::string> content = read_file(file);
    if (!content) throw UsageError("cannot be read");
    return parse(*content);
  } catch (const UsageError& error) {
    throw UsageError("the settings file {} {}. Run `tenun setup` to write it anew, or delete it.", to_utf8(file),
                     error.what());
  }
}

void write_settings(const std::filesystem::path& file, const Settings& settings) {
  const auto& [driver, description, ordinal] = settings;
  if ((driver + description).find('\n') != std::string::npos) {
    throw UsageError("cannot save a device whose description has several lines");
  }
  const std::string content =
      text("# Written by `tenun setup`.\nformat = {}\ndriver = {}\ndescription = {}\nordinal = {}\n", kFormat, driver,
           description, ordinal);
  if (const std::error_code error = replace_file(file, content)) {
    throw UsageError("cannot write the settings file {}: {}", to_utf8(file), to_utf8(error));
  }
}

}  // namespace tenun
