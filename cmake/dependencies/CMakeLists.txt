# Builds all that the core is made from, for systems whose packages lack it or are too new for a wheel:
#
#     cmake -S cmake/dependencies -B build/dependencies -G Ninja --install-prefix PREFIX && cmake --build build/dependencies
#
# Tenun's build then takes -DCMAKE_PREFIX_PATH=PREFIX. LLVM needs half an hour or more on two cores.

cmake_minimum_required(VERSION 3.25)
project(tenun_dependencies LANGUAGES NONE)
include(ExternalProject)

option(WITH_LLVM "Build LLVM too" ON)
set(DOWNLOADS ${PROJECT_BINARY_DIR}/downloads CACHE PATH "Where the archives of sources are kept")
set(OPTIMIZATION "" CACHE STRING "A compiler's flag such as -O1, in place of that of a release")

set(settings -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_PREFIX=<INSTALL_DIR> -DCMAKE_INSTALL_LIBDIR=lib
    -DCMAKE_POSITION_INDEPENDENT_CODE=ON -DCMAKE_POLICY_VERSION_MINIMUM=3.5 --no-warn-unused-cli)
if(CMAKE_TOOLCHAIN_FILE)
  list(APPEND settings --toolchain ${CMAKE_TOOLCHAIN_FILE})
endif()
if(OPTIMIZATION)
  list(APPEND settings "-DCMAKE_CXX_FLAGS_RELEASE=${OPTIMIZATION} -DNDEBUG")
endif()

if(DEFINED ENV{VSCMD_ARG_TGT_ARCH})
  if(NOT "$ENV{VSCMD_ARG_TGT_ARCH}" STREQUAL x64)
    message(FATAL_ERROR "Run this from Visual Studio's x64 Native Tools Command Prompt")
  endif()
  # The first two are CMake's own. The last is for the same reason as in Tenun's build.
  list(APPEND settings "-DCMAKE_CXX_FLAGS=/DWIN32 /EHsc /D_DISABLE_CONSTEXPR_MUTEX_CONSTRUCTOR")
endif()
set(nothing ${CMAKE_COMMAND} -E true)

# `file` is an upstream archive in Debian's pool, which serves the versions that the tests run with. The other arguments
# are ExternalProject's.
function(dependency name file sha256 licence)
  ExternalProject_Add(${name} URL https://deb.debian.org/debian/pool/main/${file} https://archive.debian.org/debian/pool/main/${file}
                      URL_HASH SHA256=${sha256} DOWNLOAD_DIR ${DOWNLOADS} DOWNLOAD_NO_PROGRESS ON
                      DOWNLOAD_EXTRACT_TIMESTAMP ON INSTALL_DIR ${CMAKE_INSTALL_PREFIX} USES_TERMINAL_BUILD ON ${ARGN})
  ExternalProject_Add_Step(${name} licence DEPENDEES install
                           COMMAND ${CMAKE_COMMAND} -E copy <SOURCE_DIR>/${licence} <INSTALL_DIR>/share/doc/${name}/copyright)
endfunction()

function(headers name file sha256 licence)
  dependency(${name} ${file} ${sha256} ${licence} CONFIGURE_COMMAND ${nothing} BUILD_COMMAND ${nothing}
             INSTALL_COMMAND ${CMAKE_COMMAND} -E ${ARGN})
endfunction()

headers(fmt f/fmtlib/fmtlib_9.1.0+ds1.orig.tar.gz 84ce1c2d0be3a9863935137969dcec6970125caac032f82474640bfc81463583
        LICENSE.rst copy_directory <SOURCE_DIR>/include <INSTALL_DIR>/include)
headers(xxHash x/xxhash/xxhash_0.8.1.orig.tar.gz 3bb6b7d6f30c591dd65aaaff1c8b7a5b94d81687998ca9400082c739a690436c
        LICENSE copy <SOURCE_DIR>/xxhash.h <INSTALL_DIR>/include/xxhash.h)
headers(protozero p/protozero/protozero_1.7.1.orig.tar.gz 27e0017d5b3ba06d646a3ec6391d5ccc8500db821be480aefd2e4ddc3de5ff99
        LICENSE.md copy_directory <SOURCE_DIR>/include <INSTALL_DIR>/include)
headers(OpenCL-Headers k/khronos-opencl-headers/khronos-opencl-headers_3.0~2023.02.06.orig.tar.gz
        464d1b04a5e185739065b2d86e4cebf02c154c416d63e6067a5060d7c053c79a
        LICENSE copy_directory <SOURCE_DIR>/CL <INSTALL_DIR>/include/CL)
headers(Vulkan-Headers v/vulkan-loader/vulkan-loader_1.3.239.0.orig.tar.xz
        90ca97151d774ea3f00129ad32be03cdfa310215651ceec0cd9fc2d0d1804d86
        vulkan-headers/LICENSE.txt copy_directory <SOURCE_DIR>/vulkan-headers/include <INSTALL_DIR>/include)

dependency(glslang g/glslang/glslang_12.0.0.orig.tar.gz 7cb45842ec1d4b6ea775d624c3d2d8ba9450aa416b0482b0cc7e4fdd399c3d75
           LICENSE.txt CMAKE_ARGS ${settings} -DENABLE_OPT=OFF -DENABLE_HLSL=OFF -DENABLE_SPVREMAPPER=OFF -DENABLE_CTEST=OFF
           -DBUILD_EXTERNAL=OFF)
dependency(GoogleTest g/googletest/googletest_1.12.1.orig.tar.gz 81964fe578e9bd7c94dfdb09c8e4d6e6759e19967e397dbea48d1c10e45d0df2
           LICENSE CMAKE_ARGS ${settings} -Dgtest_force_shared_crt=ON)

if(WITH_LLVM)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "arm64|ARM64|aarch64")
    set(native AArch64)
    set(libraries AArch64Utils)
  else()
    set(native X86)
  endif()
  # Those from which the core's link takes anything.
  list(APPEND libraries ${native}CodeGen ${native}Desc ${native}Info NVPTXCodeGen NVPTXDesc NVPTXInfo Analysis AsmParser
       AsmPrinter BinaryFormat BitReader BitstreamReader CFGuard CodeGen CodeGenTypes Core DebugInfoCodeView DebugInfoDWARF
       Demangle GlobalISel IRPrinter IRReader Instrumentation MC MCDisassembler MCParser ObjCARCOpts Object ProfileData
       Remarks RuntimeDyld ScalarOpts SelectionDAG Support Target TargetParser TextAPI TransformUtils Vectorize ipo)
  list(TRANSFORM libraries PREPEND install-LLVM)
  foreach(part ZLIB ZSTD LIBXML2 LIBEDIT LIBPFM BINDINGS BACKTRACES CRASH_OVERRIDES)
    list(APPEND llvm_settings -DLLVM_ENABLE_${part}=OFF)
  endforeach()
  foreach(part TOOLS UTILS TESTS EXAMPLES BENCHMARKS DOCS RUNTIMES)
    list(APPEND llvm_settings -DLLVM_INCLUDE_${part}=OFF)
  endforeach()
  if(NOT WIN32)
    # The core derives from LLVM's classes. Only on Windows does each user of a class make its type information itself.
    list(APPEND llvm_settings -DLLVM_ENABLE_RTTI=ON)
  endif()
  if(CMAKE_CROSSCOMPILING)
    find_program(TABLEGEN llvm-tblgen-19 REQUIRED)
    list(APPEND llvm_settings -DLLVM_TABLEGEN=${TABLEGEN} -DLLVM_HOST_TRIPLE=${triple})
  endif()
  dependency(LLVM l/llvm-toolchain-19/llvm-toolchain-19_19.1.7.orig.tar.xz
             ae498f3bc58ae2d9f64ef5f0c035c4240152bf015a5b7738b15c22e93bdc97ce llvm/LICENSE.TXT SOURCE_SUBDIR llvm
             LIST_SEPARATOR | CMAKE_ARGS ${settings} ${llvm_settings} -DLLVM_TARGETS_TO_BUILD=${native}|NVPTX
             -DLLVM_DISABLE_ASSEMBLY_FILES=ON -DCMAKE_OPTIMIZE_DEPENDENCIES=ON -DCMAKE_PROJECT_LLVM_INCLUDE=${CMAKE_CURRENT_LIST_DIR}/precompile_llvm.cmake
             BUILD_COMMAND ${CMAKE_COMMAND} --build . --target ${libraries} install-llvm-headers INSTALL_COMMAND ${nothing})
endif()
