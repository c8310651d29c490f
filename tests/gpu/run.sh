#!/bin/sh
# Runs the GPU tests from the bundle that `make test-gpu` builds. It needs one GPU,
# its driver, and NCCL where docs/design/gpu.md says. Arguments go to the test program.
set -eu
cd "$(dirname "$0")"
./fedcomm devices
FEDCOMM_TEST_GPU=1 exec ./gpu.test -test.v -test.timeout 30m "$@"
