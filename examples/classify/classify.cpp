// Prints the five likeliest classes of an image, by a network that was trained on ImageNet.
//
//     classify model.onnx image.ppm [labels.txt]

#include <tenun/onnx.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>
#include <iostream>
#include <numeric>

namespace {

struct Image {
  int64_t width = 0;
  int64_t height = 0;
  std::vector<unsigned char> pixels;  ///< Red, green and blue, row by row.
};

Image read_ppm(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  const auto field = [&](auto& value) {
    for (std::string comment; (file >> std::ws).peek() == '#';) std::getline(file, comment);
    file >> value;
  };
  std::string magic;
  int most = 0;
  Image image;
  field(magic);
  field(image.width);
  field(image.height);
  field(most);
  const auto [shorter, longer] = std::minmax(image.width, image.height);
  if (magic != "P6" || most != 255 || shorter < 1 || longer > 32768) {
    throw std::runtime_error(path + " is no binary PPM image of 8 bits a channel");
  }
  image.pixels.resize(image.width * image.height * 3);
  if (!file.ignore().read(reinterpret_cast<char*>(image.pixels.data()), std::ssize(image.pixels))) {
    throw std::runtime_error(path + " is truncated");
  }
  return image;
}

/// [3, side, side]: the square at the image's centre, averaged down and normalised as ImageNet's images were.
std::vector<float> prepare(const Image& image, int64_t side) {
  constexpr std::array kMean = {0.485F, 0.456F, 0.406F};
  constexpr std::array kDeviation = {0.229F, 0.224F, 0.225F};
  const int64_t square = std::min(image.width, image.height);
  const auto covered = [&](int64_t place, int64_t length) {
    const int64_t margin = (length - square) / 2;
    return std::pair(margin + place * square / side, margin + ((place + 1) * square + side - 1) / side);
  };
  std::vector<float> planes;
  for (int channel = 0; channel < 3; ++channel) {
    for (int64_t place = 0; place < side * side; ++place) {
      const auto [top, bottom] = covered(place / side, image.height);
      const auto [left, right] = covered(place % side, image.width);
      float sum = 0;
      for (int64_t row = top; row < bottom; ++row) {
        for (int64_t column = left; column < right; ++column)
          sum += image.pixels[(row * image.width + column) * 3 + channel];
      }
      const float level = sum / static_cast<float>(255 * (bottom - top) * (right - left));
      planes.push_back((level - kMean[channel]) / kDeviation[channel]);
    }
  }
  return planes;
}

void print_likeliest(std::span<const float> scores, const std::vector<std::string>& labels) {
  std::vector<size_t> classes(scores.size());
  std::iota(classes.begin(), classes.end(), 0);
  std::ranges::stable_sort(classes, std::greater(), [&](size_t kind) { return scores[kind]; });
  const auto weight = [&](size_t kind) { return std::exp(scores[kind] - scores[classes[0]]); };
  const float total = std::transform_reduce(classes.begin(), classes.end(), 0.0F, std::plus(), weight);
  for (const size_t kind : std::span(classes).first(std::min<size_t>(classes.size(), 5))) {
    std::cout << kind << '\t' << weight(kind) / total << '\t' << (kind < labels.size() ? labels[kind] : "") << '\n';
  }
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 3 && count != 4) throw std::runtime_error("usage: classify model.onnx image.ppm [labels.txt]");
  std::vector<std::string> labels;
  std::ifstream list(count == 4 ? arguments[3] : "");
  if (count == 4 && !list) throw std::runtime_error(std::string("cannot read ") + arguments[3]);
  for (std::string line; std::getline(list, line);) labels.push_back(line);

  const tenun::onnx::Session session(arguments[1]);
  const tenun::onnx::ValueInfo& input = session.inputs().at(0);
  const int64_t side = input.shape && input.shape->size() == 4 ? input.shape->back().size.value_or(224) : 224;
  const std::vector<float> pixels = prepare(read_ppm(arguments[2]), side);
  const std::vector<tenun::onnx::Array> results =
      session.run({{input.name, tenun::onnx::Array::view(pixels, {1, 3, side, side})}});
  print_likeliest(results.at(0).values<float>(), labels);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "classify: " << error.what() << '\n';
  return 1;
}
