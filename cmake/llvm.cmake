# Links LLVM into the core statically and hides it: drivers and other libraries bring their own copies into a process.

set(llvm_config_names llvm-config-22 llvm-config-21 llvm-config-20 llvm-config-19 llvm-config)
find_program(LLVM_CONFIG NAMES ${llvm_config_names} HINTS /opt/homebrew/opt/llvm/bin /usr/local/opt/llvm/bin)

function(ask_llvm result)
  execute_process(COMMAND ${LLVM_CONFIG} ${ARGN} OUTPUT_VARIABLE answer OUTPUT_STRIP_TRAILING_WHITESPACE)
  set(${result} "${answer}" PARENT_SCOPE)
endfunction()

ask_llvm(llvm_version --version)
if(NOT llvm_version VERSION_GREATER_EQUAL 19)
  message(FATAL_ERROR "Tenun needs LLVM 19 or later: apt install llvm-19-dev, or brew install llvm")
endif()
ask_llvm(llvm_include_dir --includedir)
ask_llvm(llvm_archives --link-static --libfiles orcjit native nvptx scalaropts)
separate_arguments(llvm_archives NATIVE_COMMAND "${llvm_archives}")
find_library(ZSTD_LIBRARY zstd REQUIRED)
find_library(Z_LIBRARY z REQUIRED)

target_include_directories(tenun SYSTEM PRIVATE ${llvm_include_dir})
target_link_libraries(tenun PRIVATE ${llvm_archives} ${ZSTD_LIBRARY} ${Z_LIBRARY} ${CMAKE_DL_LIBS})
if(APPLE)
  target_link_options(tenun PRIVATE "LINKER:-dead_strip" "LINKER:-exported_symbol,*5tenun*")
else()
  file(CONFIGURE OUTPUT exports.map CONTENT "{ global: _ZN5tenun*; _ZNK5tenun*; _ZT?N5tenun*; local: *; };\n")
  target_link_options(tenun PRIVATE "LINKER:--gc-sections" "LINKER:--as-needed"
                      "LINKER:--version-script=${CMAKE_BINARY_DIR}/exports.map")
endif()

# Machine code on disk is keyed by the emitter's sources, so that a change to them cannot meet a stale entry.
file(GLOB emitter_sources src/emit/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${emitter_sources})
foreach(source IN LISTS emitter_sources)
  file(SHA256 ${source} source_digest)
  string(SHA256 emitter_digest "${emitter_digest}${source_digest}")
endforeach()
set_source_files_properties(src/emit/llvm_object.cpp src/emit/c_printer.cpp PROPERTIES COMPILE_DEFINITIONS
                            TENUN_EMITTER_DIGEST="${emitter_digest}")
