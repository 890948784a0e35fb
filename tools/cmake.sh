# shellcheck shell=bash
# How ./run, tools/test and tools/fuzz build the C code. It needs common.sh.

# configure FOLDER OPTION...: unless that was done before.
configure() {
    tools/setup/compiler
    [ -f "$1/CMakeCache.txt" ] ||
        cmake -B "$1" -G Ninja -DCMAKE_C_COMPILER_LAUNCHER=ccache "${@:2}" >/dev/null
}

# make_targets FOLDER TARGET...
make_targets() {
    export CCACHE_BASEDIR=$PWD CCACHE_NOHASHDIR=1 CCACHE_DIR=$DAMPER_CACHE/ccache
    if ! cmake --build "$1" --parallel "$(nproc)" --target "${@:2}" >"$1/build.log" 2>&1; then
        cat "$1/build.log" >&2
        fail "the build failed"
    fi
}

# compile FOLDER TARGET...: in any folder but build, with the sanitizers.
compile() {
    local folder=$1 sanitize=OFF
    shift
    [ "$folder" = build ] || sanitize=ON
    say "building $folder/damper"
    configure "$folder" -DDAMPER_SANITIZE=$sanitize
    make_targets "$folder" "$@"
}
