foreach(layer faulty intel)
  add_library(${layer}_opencl MODULE layer.cpp ${layer}.cpp)
  set_target_properties(${layer}_opencl PROPERTIES CXX_VISIBILITY_PRESET default)
endforeach()
