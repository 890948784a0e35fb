cmake_minimum_required(VERSION 3.20)
project(damper VERSION 0.1.0 LANGUAGES C DESCRIPTION "A policy server for Spark executors")

option(DAMPER_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_FLAGS_RELWITHDEBINFO "-O2 -g") # assertions stay on
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(DAMPER_SANITIZE)
  add_compile_options(-O1 -fsanitize=address,undefined -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
endif()

include(cmake/Libraries.cmake)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wstrict-prototypes -Wmissing-prototypes
                    -Wvla -Wformat=2 -Werror)

# The engine links to nothing but its helpers, which keeps I/O, Lua and JSON out of it.
file(GLOB engine_sources CONFIGURE_DEPENDS core/engine/*.c core/util/*.c)
add_library(damper_engine STATIC ${engine_sources})
target_include_directories(damper_engine PUBLIC core)
target_link_libraries(damper_engine PUBLIC m)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS core/*.c bindings/lua/*.c)
list(REMOVE_ITEM core_sources ${engine_sources} ${PROJECT_SOURCE_DIR}/core/main.c)
add_library(damper_core STATIC ${core_sources})
target_include_directories(damper_core PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(damper_core PUBLIC DAMPER_VERSION="${PROJECT_VERSION}")
target_link_libraries(damper_core PUBLIC damper_engine PkgConfig::libraries llhttp)

include(cmake/Embed.cmake)
damper_embed(damper_core policies/*.lua bindings/lua/*.lua core/*.html core/*.css core/*.js
             core/*.svg core/*.json conf/starter/*.lua)

add_executable(damper core/main.c)
target_link_libraries(damper PRIVATE damper_core)

# Where it is installed, jemalloc spares each request some work. ASan brings its own allocator.
pkg_check_modules(jemalloc QUIET IMPORTED_TARGET jemalloc)
if(jemalloc_FOUND AND NOT DAMPER_SANITIZE)
  target_link_libraries(damper PRIVATE PkgConfig::jemalloc)
endif()

include(cmake/Package.cmake)
add_subdirectory(t)
