#include "frontend/onnx/wire.h"

#include <bit>

#include "platform/text.h"

namespace tenun::onnx {
namespace {

/// The bytes of the character with which `rest` begins, or 0 if it begins with none.
size_t character_length(std::string_view rest) {
  const auto first = static_cast<uint8_t>(rest[0]);
  if (first < 0x80) return first == 0 ? 0 : 1;
  const size_t length = std::countl_one(first);
  if (length < 2 || length > std::min<size_t>(4, rest.size())) return 0;
  uint32_t point = first & (0x7FU >> length);
  for (const char next : rest.substr(1, length - 1)) {
    if ((next & 0xC0) != 0x80) return 0;
    point = point << 6 | (next & 0x3F);
  }
  const uint32_t least = length == 2 ? 0x80 : length == 3 ? 0x800 : 0x10000;
  return point >= least && point <= 0x10FFFF && (point < 0xD800 || point > 0xDFFF) ? length : 0;
}

}  // namespace

void read_integers(Message& message, std::vector<int64_t>& integers) {
  if (message.wire_type() == protozero::pbf_wire_type::varint) return integers.push_back(message.get_int64());
  for (const int64_t integer : message.get_packed_int64()) integers.push_back(integer);
}

std::string read_text(Message& message) {
  const protozero::data_view view = message.get_view();
  std::string result;
  for (std::string_view rest(view.data(), view.size()); !rest.empty();) {
    const size_t length = character_length(rest);
    if (length > 0) {
      result += rest.substr(0, length);
    } else {
      result += text("\\x{:02x}", static_cast<uint8_t>(rest[0]));
    }
    rest.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

std::pair<std::string, std::string> read_entry(Message message) {
  std::pair<std::string, std::string> entry;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case delimited(1): entry.first = read_text(message); break;
      case delimited(2): entry.second = read_text(message); break;
      default: message.skip();
    }
  }
  return entry;
}

}  // namespace tenun::onnx
