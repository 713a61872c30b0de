cmake_minimum_required(VERSION 3.20)
project(classify LANGUAGES CXX)

find_package(tenun REQUIRED)
add_executable(classify classify.cpp)
target_link_libraries(classify PRIVATE tenun::tenun)
