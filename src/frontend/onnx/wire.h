#pragma once

#include <protozero/pbf_reader.hpp>
#include <span>
#include <string>
#include <vector>

/// Helpers for reading Protocol Buffers. A switch over `tag_and_type()` takes these as its cases.
namespace tenun::onnx {

using Message = protozero::pbf_reader;

constexpr uint32_t varint(uint32_t tag) { return protozero::tag_and_type(tag, protozero::pbf_wire_type::varint); }
constexpr uint32_t fixed32(uint32_t tag) { return protozero::tag_and_type(tag, protozero::pbf_wire_type::fixed32); }
constexpr uint32_t fixed64(uint32_t tag) { return protozero::tag_and_type(tag, protozero::pbf_wire_type::fixed64); }
constexpr uint32_t delimited(uint32_t tag) {
  return protozero::tag_and_type(tag, protozero::pbf_wire_type::length_delimited);
}

inline std::span<const std::byte> read_bytes(Message& message) {
  const protozero::data_view view = message.get_view();
  return std::as_bytes(std::span(view.data(), view.size()));
}

/// Appends a field of integers, packed or not.
void read_integers(Message& message, std::vector<int64_t>& integers);

/// Valid UTF-8 without a null: any other byte is spelt as an escape.
std::string read_text(Message& message);

/// A key and its value.
std::pair<std::string, std::string> read_entry(Message message);

}  // namespace tenun::onnx
