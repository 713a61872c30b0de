# Limits the core's symbols to those that exports.txt declares. The C++ tests reach into every part of the core, so a
# build with them exports the whole namespace. Neither exports what the core links statically.

option(TENUN_EXPORT_INTERNALS "Export all of the namespace tenun from the core" ${TENUN_TESTS})

set(declared_exports ${CMAKE_CURRENT_LIST_DIR}/exports.txt)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${declared_exports})
file(STRINGS ${declared_exports} exported_names REGEX "^[A-Za-z]")
list(TRANSFORM exported_names PREPEND tenun::)
if(TENUN_EXPORT_INTERNALS)
  set(exported_names tenun)
endif()

# Only GNU's linker could take plain names. In the mangling of all compilers but Microsoft's, each part follows its
# length. The three forms are those of a function, a const member function, and a class's type information and virtual
# table. In Microsoft's, the parts come last first, after a member's name or the code of an operator.
set(exported_patterns "")
set(itanium_names "")
set(microsoft_names "")
foreach(name IN LISTS exported_names)
  string(REPLACE "::" ";" parts ${name})
  set(mangled "")
  foreach(part IN LISTS parts)
    string(LENGTH ${part} length)
    string(APPEND mangled ${length}${part})
  endforeach()
  list(APPEND exported_patterns _ZN${mangled}* _ZNK${mangled}* _ZT?N${mangled}*)
  list(APPEND itanium_names ${mangled})
  list(REVERSE parts)
  list(JOIN parts @ reversed)
  list(APPEND microsoft_names ${reversed})
endforeach()

set(export_file ${PROJECT_BINARY_DIR}/exports.map)
if(WIN32)
  list(JOIN itanium_names | itanium)
  list(JOIN microsoft_names | microsoft)
  file(CONFIGURE OUTPUT ${export_file} @ONLY CONTENT [=[_Z(N|NK|T.N)(@itanium@)|[?]([?]_?[0-9A-Z])?([A-Za-z_0-9]+[@])*(@microsoft@)[@][@]]=])
  set(definitions ${PROJECT_BINARY_DIR}/tenun.def)
  file(GENERATE OUTPUT ${definitions}.objects CONTENT "$<JOIN:$<FILTER:$<TARGET_OBJECTS:tenun>,INCLUDE,[.]obj$>,\n>\n")
  add_custom_command(TARGET tenun PRE_LINK VERBATIM
                     COMMAND ${CMAKE_COMMAND} -DOBJECTS=${definitions}.objects -DPATTERN=${export_file} -DNM=${CMAKE_NM}
                             -DOUTPUT=${definitions} -P ${CMAKE_CURRENT_LIST_DIR}/list_exports.cmake)
  target_link_options(tenun PRIVATE $<$<BOOL:${MSVC}>:/DEF:>${definitions})
elseif(APPLE)
  list(JOIN exported_patterns "\n_" lines)
  file(CONFIGURE OUTPUT ${export_file} CONTENT "_${lines}\n")
  target_link_options(tenun PRIVATE "LINKER:-exported_symbols_list,${export_file}")
else()
  list(JOIN exported_patterns ";\n" lines)
  file(CONFIGURE OUTPUT ${export_file} CONTENT "{\nglobal:\n${lines};\nlocal: *;\n};\n")
  target_link_options(tenun PRIVATE "LINKER:--version-script=${export_file}")
endif()
set_property(TARGET tenun APPEND PROPERTY LINK_DEPENDS ${export_file})
