#!/bin/sh
# Installs the wheel, the sdist and the git repository, each into a clean environment, and uses it.
# Two of them take the oldest and the newest Python.
set -eu
root=$PWD
uv=$root/.venv/bin/uv
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# A repository of the files as they are now, committed or not.
mkdir repository
tar -xzf "$root"/dist/*.tar.gz -C repository --strip-components=1 --no-same-owner --exclude=PKG-INFO
git -C repository init --quiet
git -C repository add .
git -C repository -c user.name=gradclip -c user.email=gradclip@localhost commit --quiet -m Snapshot

# The wheel has the CUDA kernels, for all architectures. The others show a build without nvcc, and
# skip optimisation to save time: the wheel was itself built from the sdist.
export SKBUILD_CMAKE_DEFINE='GRADCLIP_CUDA=OFF;CMAKE_CXX_FLAGS_RELEASE=-O0'
try() {
  "$uv" venv --quiet --clear --python "$1" env
  "$uv" pip install --quiet --python env --refresh-package gradclip "$2"
  env/bin/python -W ignore "$root/tests/packaging/smoke.py"
}
try "$root/.venv/bin/python" "$root"/dist/*.whl
try "$root/build/python3.10/bin/python" "$root"/dist/*.tar.gz
try "$root/build/python3.14/bin/python" "git+file://$work/repository"
