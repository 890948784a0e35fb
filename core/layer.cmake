# Makes each folder of the source a target that sees only the headers of the layers that it uses.
#
# No target has the source tree on its include path. Each gets a folder of links to its own headers,
# in the build tree, and passes that on to its users. So a wrong include fails the build.

function(link_header header folder)
  string(REGEX REPLACE "^core/" "" name ${header})
  cmake_path(GET name PARENT_PATH parent)
  file(MAKE_DIRECTORY ${folder}/${parent})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${header} ${folder}/${name} SYMBOLIC)
endfunction()

file(REMOVE_RECURSE ${PROJECT_BINARY_DIR}/include)

# layer(NAME FOLDER [ONLY_TOP] USES TARGET...): the folder's C files, with those of the folders
# below it unless ONLY_TOP is given. A header named internal.h is hidden from the layer's users.
function(layer name folder)
  cmake_parse_arguments(PARSE_ARGV 2 layer ONLY_TOP "" USES)
  set(glob GLOB_RECURSE)
  if(layer_ONLY_TOP)
    set(glob GLOB)
  endif()
  file(${glob} sources CONFIGURE_DEPENDS ${folder}/*.c)
  file(${glob} headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${folder}/*.h)
  list(FILTER sources EXCLUDE REGEX "/main\\.c$")

  set(links ${PROJECT_BINARY_DIR}/include/${name})
  foreach(header IN LISTS headers)
    if(header MATCHES "/internal\\.h$")
      link_header(${header} ${links}-internal)
    else()
      link_header(${header} ${links})
    endif()
  endforeach()

  add_library(${name} STATIC ${sources})
  target_include_directories(${name} PUBLIC ${links} PRIVATE ${links}-internal)
  target_link_libraries(${name} PUBLIC ${layer_USES})
endfunction()

# plugins(FOLDER USES TARGET...): a layer for each folder in FOLDER that is none yet. It adds them
# to the list `plugins`.
function(plugins parent)
  file(GLOB folders CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/${parent} ${parent}/*)
  cmake_path(GET parent FILENAME kind)
  foreach(folder IN LISTS folders)
    if(NOT folder IN_LIST ARGN)
      layer(${kind}_${folder} ${parent}/${folder} ${ARGN})
      list(APPEND plugins ${kind}_${folder})
    endif()
  endforeach()
  set(plugins ${plugins} PARENT_SCOPE)
endfunction()
