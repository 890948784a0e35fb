# damper_embed(TARGET GLOB...) compiles files into TARGET, for core/base/embedded.h to find.
# The same file, run as a script, writes the C source.
if(NOT CMAKE_SCRIPT_MODE_FILE)
  function(damper_embed target)
    file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${ARGN})
    list(FILTER files EXCLUDE REGEX "^policies/.*_test\\.lua$")
    set(output ${PROJECT_BINARY_DIR}/embedded_files.c)
    add_custom_command(
      OUTPUT ${output}
      COMMAND ${CMAKE_COMMAND} "-DFILES=${files}" -DOUTPUT=${output}
              -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
      DEPENDS ${files} ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
      WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
      VERBATIM)
    target_sources(${target} PRIVATE ${output})
  endfunction()
  return()
endif()

set(source "#include \"base/embedded.h\"\nconst struct embedded_file embedded_files[] = {\n")
foreach(path IN LISTS FILES)
  file(READ ${path} hex HEX)
  file(SIZE ${path} size)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${hex}")
  string(APPEND source "{\"${path}\", (const char *)(const unsigned char[]){${bytes}0}, ${size}},\n")
endforeach()
file(WRITE ${OUTPUT} "${source}{0}};\n")
