#!/bin/sh
# Builds for this machine's GPU, with no network, then tests and times the kernels.
# The arguments are the test files to run on both paths.
# With DEVICE=cpu it tries the same steps on CPU tensors.
set -eu
python=${PYTHON:-python3}
export GRADCLIP_TEST_DEVICE="${DEVICE:-cuda}" GRADCLIP_CUDA_KERNELS=1 PYTHONPATH="$PWD/build/gpu/site"
architecture=80
if [ "$GRADCLIP_TEST_DEVICE" = cuda ]; then
  architecture=$("$python" -c "import sys, torch
torch.cuda.is_available() or sys.exit('gpu-check needs a CUDA device, and torch sees none')
print(*torch.cuda.get_device_capability(), sep='')")
fi

rm -rf build/gpu/site
CUDAARCHS=$architecture "$python" -m pip install --quiet --no-index --no-build-isolation --no-deps \
  --target build/gpu/site -Cbuild-dir=build/gpu/cmake -Ccmake.define.GRADCLIP_CUDA=ON .

"$python" -m pytest -q tests/python/test_gpu.py "$@"
if [ "$GRADCLIP_TEST_DEVICE" = cuda ]; then
  GRADCLIP_CUDA_KERNELS=0 "$python" -m pytest -q "$@" -k "not test_ties"  # It promises no last bit.
fi

if [ "$GRADCLIP_TEST_DEVICE" = cuda ] && command -v compute-sanitizer >/dev/null; then
  PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 --kernel-name kns=gradclip \
    "$python" -m pytest -q tests/python/test_gpu.py -k bits_of_the_cpu
fi
"$python" -m gradclip bench gpu --rounds 5
