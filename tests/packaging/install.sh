#!/bin/sh
# Installs the wheel, the sdist and the git repository, each into a clean environment, and uses it.
set -eu
root=$PWD
uv=$root/.venv/bin/uv
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# The wheel has the CUDA kernels, for all architectures. The others show a build without nvcc.
export SKBUILD_CMAKE_DEFINE=GRADCLIP_CUDA=OFF
for source in "$root"/dist/*.whl "$root"/dist/*.tar.gz "git+file://$root"; do
  "$uv" venv --quiet --clear --python "$root/.venv/bin/python" env
  "$uv" pip install --quiet --python env --refresh-package gradclip "$source"
  env/bin/python -W ignore "$root/tests/packaging/smoke.py"
done
