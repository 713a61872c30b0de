#include "frontend/onnx/weights.h"

#include <algorithm>
#include <charconv>

#include "platform/error.h"
#include "platform/files.h"
#include "record/trace.h"

namespace tenun::onnx {

namespace fs = std::filesystem;

struct WeightReader::Fields {
  std::string name;
  std::vector<int64_t> shape;
  int64_t type = 0;
  std::optional<std::span<const std::byte>> raw;
  std::vector<std::byte> floats;
  std::vector<int64_t> integers;
  bool is_external = false;
  std::map<std::string, std::string> place;

  explicit Fields(Message message) {
    const auto append = [&](std::span<const std::byte> bytes) {
      floats.insert(floats.end(), bytes.begin(), bytes.end());
    };
    const auto append_word = [&](auto word) { append(std::as_bytes(std::span(&word, 1))); };
    while (message.next()) {
      switch (message.tag_and_type()) {
        case varint(1):
        case delimited(1): read_integers(message, shape); break;
        case varint(2): type = message.get_int64(); break;
        case delimited(3): throw UsageError("a tensor is stored in segments, which are not supported");
        case fixed32(4): append_word(message.get_fixed32()); break;
        case fixed64(10): append_word(message.get_fixed64()); break;
        case delimited(4):
        case delimited(10): append(read_bytes(message)); break;
        case varint(5):
        case delimited(5):
        case varint(7):
        case delimited(7):
        case varint(11):
        case delimited(11): read_integers(message, integers); break;
        case delimited(8): name = read_text(message); break;
        case delimited(9): raw = read_bytes(message); break;
        case delimited(13): place.insert(read_entry(message.get_message())); break;
        case varint(14): is_external = message.get_int64() == 1; break;
        default: message.skip();
      }
    }
  }
};

namespace {

constexpr int64_t kMaxSharing = 16;

ValueType of_bytes(size_t count) { return {DType::U8, {static_cast<int64_t>(count)}}; }

bool is_within(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

std::optional<size_t> size_in(const std::map<std::string, std::string>& place, const std::string& key) {
  const auto found = place.find(key);
  if (found == place.end()) return std::nullopt;
  const std::string& digits = found->second;
  size_t size = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), size);
  if (error != std::errc() || end != digits.data() + digits.size()) {
    throw UsageError("the {} of its external data, {}, is no size", key, in_quotes(digits));
  }
  return size;
}

/// Widens the elements of a narrow type, which lie `stride` bits apart, and makes each Bool 0 or 1.
HostArray decode(const HostArray& stored, int64_t stride, const Element& element, const ValueType& type) {
  const int64_t bits = element.bits();
  std::vector<Scalar> table;
  for (int code = 0; code < 1 << bits; ++code) {
    table.push_back(Scalar::from_double(type.dtype, element.narrow ? element.narrow->value_of(code) : code));
  }
  const auto elements = std::make_shared<std::vector<std::byte>>(type.bytes());
  for (int64_t place = 0, count = element_count(type.shape); place < count; ++place) {
    const std::byte* first = stored.data + place * stride / 8;
    const int64_t shift = place * stride % 8;
    const int next = shift + bits > 8 ? std::to_integer<int>(first[1]) : 0;
    const int code = (std::to_integer<int>(first[0]) | next << 8) >> shift & ((1 << bits) - 1);
    table[code].store(elements->data() + place * size_of(type.dtype));
  }
  return {type, elements->data(), elements};
}

}  // namespace

std::pair<std::string, Value> WeightReader::read(Message message) {
  const Fields fields(message);
  const Element* element = find_element(fields.type);
  if (element == nullptr) {
    model_.unsupported.insert(text("the type {}", element_name(fields.type)));
    return {fields.name, {}};
  }
  model_.metadata.weight_types.insert(element_name(fields.type));
  try {
    if (fields.shape.size() > kMaxRank) throw UsageError("it has more than {} dimensions", kMaxRank);
    const ValueType type{element->dtype, to_sizes(fields.shape)};
    // In the list of integers, and only there, an element of six bits has a byte of its own.
    const bool is_listed = !fields.is_external && !fields.raw;
    const int64_t stride = is_listed && element->bits() == 6 ? 8 : element->bits();
    const int64_t needed = ceil_div(element_count(type.shape) * stride, 8);
    HostArray array = stored_bytes(fields, *element);
    if (array.type.bytes() != needed) {
      throw UsageError("{} of the shape {} takes {} bytes, but it has {}", element_name(fields.type), type.shape,
                       needed, array.type.bytes());
    }
    if (element->narrow || type.dtype == DType::Bool) {
      if (fields.is_external) allowance_ -= needed;
      if (allowance_ < 0) throw UsageError("too many tensors share its data");
      array = decode(array, stride, *element, type);
    }
    array.type = type;
    return {fields.name, {Trace::constant(std::move(array)), element}};
  } catch (const UsageError& error) {
    throw UsageError("the tensor {}: {}", in_quotes(fields.name), error.what());
  }
}

HostArray WeightReader::stored_bytes(const Fields& fields, const Element& element) {
  if (fields.is_external) return external_bytes(fields.place);
  if (fields.raw) return {of_bytes(fields.raw->size()), fields.raw->data(), source_.owner, source_.is_mapped};
  if (element.dtype == DType::F32 || element.dtype == DType::F64) {
    return HostArray::copy_of(of_bytes(fields.floats.size()), fields.floats);
  }
  // Each integer holds the bits of one element, or one byte of narrow ones.
  const int64_t width = ceil_div(element.bits(), 8);
  const auto bytes = std::make_shared<std::vector<std::byte>>();
  bytes->reserve(fields.integers.size() * width);
  for (const int64_t& integer : fields.integers) {
    std::ranges::copy(std::as_bytes(std::span(&integer, 1)).first(width), std::back_inserter(*bytes));
  }
  return {of_bytes(bytes->size()), bytes->data(), bytes};
}

HostArray WeightReader::external_bytes(const std::map<std::string, std::string>& place) {
  if (!place.contains("location")) throw UsageError("its external data has no location");
  const std::shared_ptr<const FileBytes>& file = open(place.at("location"));
  const size_t size = file->bytes().size();
  const size_t offset = size_in(place, "offset").value_or(0);
  const size_t length = size_in(place, "length").value_or(size - std::min(offset, size));
  if (offset > size || length > size - offset) {
    throw UsageError("its external data, {} bytes from {} on, reaches past the end of {}, which has {}", length, offset,
                     in_quotes(place.at("location")), size);
  }
  return {of_bytes(length), file->bytes().data() + offset, file, file->is_mapped()};
}

const std::shared_ptr<const FileBytes>& WeightReader::open(const std::string& location) {
  if (!source_.file) throw UsageError("it has external data, so load the model from its file and not from bytes");
  const auto outside = [&] {
    return UsageError("its external data {} lies outside the model's folder", in_quotes(location));
  };
  const fs::path relative = path_from_utf8(location).lexically_normal();
  if (relative.has_root_path() || (!relative.empty() && *relative.begin() == "..")) throw outside();
  const fs::path folder = fs::absolute(*source_.file).parent_path();
  std::error_code error;
  const fs::path real = fs::canonical(folder / relative, error);
  if (error) throw UsageError("cannot read its external data {}: {}", in_quotes(location), to_utf8(error));
  // A download cache links both a model and its data into another folder.
  if (!is_within(real, fs::canonical(folder)) && !is_within(real, fs::canonical(*source_.file).parent_path())) {
    throw outside();
  }
  std::shared_ptr<const FileBytes>& file = opened_[real];
  if (!file) {
    file = std::make_shared<FileBytes>(real);
    model_.external_files.push_back(folder / relative);
    allowance_ += kMaxSharing * std::ssize(file->bytes());
  }
  return file;
}

}  // namespace tenun::onnx
