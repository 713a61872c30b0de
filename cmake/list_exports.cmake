# A script that writes a DLL's definition file, whose format has no wildcards: OUTPUT lists those symbols of the files in
# OBJECTS that begin with the regular expression in the file PATTERN.

# The command behind WINDOWS_EXPORT_ALL_SYMBOLS. All symbols would be more than the 65,535 that a DLL can export.
execute_process(COMMAND ${CMAKE_COMMAND} -E __create_def ${OUTPUT}.all ${OBJECTS} --nm=${NM} COMMAND_ERROR_IS_FATAL ANY)
file(READ ${PATTERN} pattern)
string(STRIP "${pattern}" pattern)
file(STRINGS ${OUTPUT}.all symbols REGEX "^\t(${pattern})")
list(JOIN symbols "\n" lines)
file(WRITE ${OUTPUT} "EXPORTS\n${lines}\n")
