#!/bin/sh
# Compiles the stand-ins into the folder $1.
set -eu
here=$(dirname "$0")
flags="-O2 -Wall -shared -fPIC -pthread"
cc $flags -Wl,-soname,libcuda.so.1 -o "$1/libcuda.so.1" "$here/cuda.c"
cc $flags -o "$1/libnccl.so.2" "$here/nccl.c" "$1/libcuda.so.1" -lm
