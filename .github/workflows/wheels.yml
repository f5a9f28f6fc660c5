name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  # The kernels come from CUDA 12.9: code from CUDA 13 would not load under a driver before 580.
  wheels:
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, platform: x86_64 }
          - { runner: ubuntu-24.04-arm, platform: sbsa }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: pypa/cibuildwheel@v3.1.4
        env:
          CIBW_BEFORE_ALL: >-
            dnf config-manager --add-repo
            https://developer.download.nvidia.com/compute/cuda/repos/rhel8/${{ matrix.platform }}/cuda-rhel8.repo
            && dnf install -y cuda-nvcc-12-9 cuda-cudart-devel-12-9
          CIBW_ENVIRONMENT: CUDACXX=/usr/local/cuda-12.9/bin/nvcc
          # With ON, a build that finds no nvcc fails, and ships no wheel without kernels.
          CIBW_CONFIG_SETTINGS: cmake.define.GRADCLIP_CUDA=ON
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.runner }}
          path: wheelhouse/*.whl

  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: dist/*.tar.gz
