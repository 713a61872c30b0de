# The Python package's native parts: the module tenun._core, and the bridge to the interpreter's PyTorch if it has one.

find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(FATAL_ERROR "Building Tenun needs Python 3.10 or later with its headers: apt install python3-dev")
endif()

function(ask_python result code)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "${code}" OUTPUT_VARIABLE answer OUTPUT_STRIP_TRAILING_WHITESPACE
                  ERROR_QUIET)
  set(${result} "${answer}" PARENT_SCOPE)
endfunction()

ask_python(nanobind_ROOT "import nanobind; print(nanobind.cmake_dir())")
find_package(nanobind CONFIG REQUIRED)

file(GLOB module_sources CONFIGURE_DEPENDS src/frontend/python/*.cpp)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS ${module_sources})
target_compile_definitions(_core PRIVATE TENUN_VERSION="${PROJECT_VERSION}")
target_include_directories(_core PRIVATE include)
target_link_libraries(_core PRIVATE tenun)
set(package_libraries _core)
if(NOT TENUN_KIT)
  list(APPEND package_libraries tenun tenun-probe)
endif()

ask_python(torch_folder "import importlib.util; print(importlib.util.find_spec('torch').submodule_search_locations[0])")
if(torch_folder)
  ask_python(torch_version "import runpy; print(runpy.run_path('${torch_folder}/version.py')['__version__'])")
  string(REGEX REPLACE "\\+.*" "" torch_version "${torch_version}")
  file(GLOB bridge_sources CONFIGURE_DEPENDS src/frontend/torch/*.cpp)
  add_library(tenun_torch MODULE ${bridge_sources})
  # PyTorch's C++ interface changes with each version, so the file's name says which one it fits.
  set_target_properties(tenun_torch PROPERTIES OUTPUT_NAME "tenun_torch-${torch_version}" CXX_VISIBILITY_PRESET hidden)
  # PyTorch ships another version of fmt among its headers, and the bridge must see the core's.
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/core_fmt)
  file(CREATE_LINK ${FMT_INCLUDE_DIR}/fmt ${PROJECT_BINARY_DIR}/core_fmt/fmt SYMBOLIC)
  target_include_directories(tenun_torch SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/core_fmt ${torch_folder}/include)
  target_link_directories(tenun_torch PRIVATE ${torch_folder}/lib)
  target_link_libraries(tenun_torch PRIVATE tenun torch_cpu c10)
  target_precompile_headers(tenun_torch PRIVATE src/frontend/torch/precompiled.h)
  list(APPEND package_libraries tenun_torch)
else()
  message(STATUS "${Python_EXECUTABLE} has no PyTorch, so tenun.torch will build its bridge when it is first imported")
endif()

# The libraries find each other in the package's folder. PyTorch's own are loaded before the bridge is.
set_target_properties(${package_libraries} PROPERTIES BUILD_WITH_INSTALL_RPATH ON
                      INSTALL_RPATH $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)
install(TARGETS ${package_libraries} LIBRARY DESTINATION tenun RUNTIME DESTINATION tenun)
if(SKBUILD)
  # All that the bridge to another PyTorch is built from.
  install(DIRECTORY src/device src/execute src/graph src/ops src/platform src/record DESTINATION tenun/bridge
          FILES_MATCHING PATTERN *.h)
  install(DIRECTORY src/frontend/tile DESTINATION tenun/bridge/frontend FILES_MATCHING PATTERN *.h)
  install(DIRECTORY src/frontend/torch DESTINATION tenun/bridge/frontend)
  install(DIRECTORY ${FMT_INCLUDE_DIR}/fmt/ DESTINATION tenun/bridge/fmt)
  include(cmake/licences.cmake)
else()
  set(TENUN_PACKAGE_DIR ${PROJECT_SOURCE_DIR}/python/tenun CACHE PATH "Where the package's libraries are put")
  set_target_properties(${package_libraries} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${TENUN_PACKAGE_DIR}
                        RUNTIME_OUTPUT_DIRECTORY ${TENUN_PACKAGE_DIR})
endif()
