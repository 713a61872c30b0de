# The bridge to the interpreter's PyTorch if it has one, and all that the bridge to another PyTorch is built from.
# python/tenun/torch/_bridge_build.py builds those, with the same flags.

if(MINGW)
  message(STATUS "PyTorch for Windows has the C++ ABI of Microsoft's compiler, so this build has no tenun.torch")
  return()
endif()

if(SKBUILD)
  install(DIRECTORY src/device src/execute src/graph src/ops src/platform src/record DESTINATION tenun/bridge
          FILES_MATCHING PATTERN *.h)
  install(DIRECTORY src/frontend/tile DESTINATION tenun/bridge/frontend FILES_MATCHING PATTERN *.h)
  install(DIRECTORY src/frontend/torch DESTINATION tenun/bridge/frontend)
  install(DIRECTORY ${FMT_INCLUDE_DIR}/fmt/ DESTINATION tenun/bridge/fmt)
  if(MSVC)
    install(FILES $<TARGET_LINKER_FILE:tenun> DESTINATION tenun/bridge RENAME tenun.lib)
  endif()
endif()

ask_python(torch_folder "import importlib.util; print(importlib.util.find_spec('torch').submodule_search_locations[0])")
if(CMAKE_CROSSCOMPILING OR NOT torch_folder)
  message(STATUS "This build has no PyTorch, so tenun.torch will build its bridge when it is first imported")
  return()
endif()

ask_python(bridge_name [[
import runpy, sys
build, torch = map(runpy.run_path, sys.argv[1:])
print(build['library_name'](torch['__version__'], torch['git_version']))
]] ${PROJECT_SOURCE_DIR}/python/tenun/torch/_bridge_build.py ${torch_folder}/version.py)
if(NOT bridge_name)
  message(FATAL_ERROR "Cannot read PyTorch's version from ${torch_folder}/version.py")
endif()

file(GLOB bridge_sources CONFIGURE_DEPENDS src/frontend/torch/*.cpp)
add_library(tenun_torch MODULE ${bridge_sources})
cmake_path(GET bridge_name STEM LAST_ONLY bridge_stem)
set_target_properties(tenun_torch PROPERTIES PREFIX "" OUTPUT_NAME ${bridge_stem} CXX_VISIBILITY_PRESET hidden)
# PyTorch ships another version of fmt among its headers, and the bridge must see the core's.
file(COPY ${FMT_INCLUDE_DIR}/fmt/ DESTINATION ${PROJECT_BINARY_DIR}/core_fmt/fmt)
target_include_directories(tenun_torch SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/core_fmt ${torch_folder}/include)
target_link_directories(tenun_torch PRIVATE ${torch_folder}/lib)
target_link_libraries(tenun_torch PRIVATE tenun torch_cpu c10)
target_precompile_headers(tenun_torch PRIVATE src/frontend/torch/precompiled.h)
list(APPEND package_libraries tenun_torch)
