# The Python package's native parts: the module tenun._core, and the libraries that go beside it.

if(CMAKE_CROSSCOMPILING)
  # The headers and the library are the target's. The interpreter is the host's, and only says where nanobind is.
  find_program(Python_EXECUTABLE NAMES python3 python NO_CMAKE_FIND_ROOT_PATH REQUIRED)
  find_package(Python 3.10 REQUIRED COMPONENTS Development.Module ${SKBUILD_SABI_COMPONENT})
  add_executable(Python::Interpreter IMPORTED)
  set_target_properties(Python::Interpreter PROPERTIES IMPORTED_LOCATION ${Python_EXECUTABLE})
else()
  find_package(Python 3.10 COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
endif()
if(NOT Python_FOUND)
  message(FATAL_ERROR "Building Tenun needs Python 3.10 or later with its headers: apt install python3-dev")
endif()

# Gives what `code` prints, with any backslash as a slash. Further arguments go into sys.argv.
function(ask_python result code)
  execute_process(COMMAND ${Python_EXECUTABLE} -X utf8 -c "${code}" ${ARGN} OUTPUT_VARIABLE answer
                  OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET ENCODING UTF8)
  string(REPLACE "\\" "/" answer "${answer}")
  set(${result} "${answer}" PARENT_SCOPE)
endfunction()

ask_python(nanobind_ROOT "import nanobind; print(nanobind.cmake_dir())")
find_package(nanobind CONFIG REQUIRED NO_CMAKE_FIND_ROOT_PATH)

file(GLOB module_sources CONFIGURE_DEPENDS src/frontend/python/*.cpp)
# The stable ABI takes effect only where scikit-build-core's `wheel.py-api` asks for it.
nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS ${module_sources})
target_compile_definitions(_core PRIVATE TENUN_VERSION="${PROJECT_VERSION}")
target_include_directories(_core PRIVATE include)
target_link_libraries(_core PRIVATE tenun)
if(CMAKE_CROSSCOMPILING)
  # The usual suffix would name the host. Any Python takes the plain one.
  set_target_properties(_core PROPERTIES SUFFIX .so)
  if(WIN32)
    set_target_properties(_core PROPERTIES SUFFIX .pyd)
  endif()
endif()

set(package_libraries _core)
include(cmake/bridge.cmake)
if(APPLE)
  # libc++ tells types apart by address, so a hidden one would not catch what the core throws. This hides all but types.
  set_property(TARGET ${package_libraries} PROPERTY CXX_VISIBILITY_PRESET)
  set_property(TARGET ${package_libraries} APPEND PROPERTY COMPILE_OPTIONS -fvisibility-ms-compat)
endif()
if(NOT TENUN_KIT)
  list(APPEND package_libraries tenun tenun-probe)
endif()

# The libraries find each other in the package's folder. PyTorch's own are loaded before the bridge is.
set_target_properties(${package_libraries} PROPERTIES BUILD_WITH_INSTALL_RPATH ON
                      INSTALL_RPATH $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)
install(TARGETS ${package_libraries} LIBRARY DESTINATION tenun RUNTIME DESTINATION tenun)
if(SKBUILD)
  include(cmake/licences.cmake)
else()
  set(TENUN_PACKAGE_DIR ${PROJECT_SOURCE_DIR}/python/tenun CACHE PATH "Where the package's libraries are put")
  set_target_properties(${package_libraries} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${TENUN_PACKAGE_DIR}
                        RUNTIME_OUTPUT_DIRECTORY ${TENUN_PACKAGE_DIR})
endif()
