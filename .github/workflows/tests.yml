name: Tests

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: true

jobs:
  make:
    strategy:
      fail-fast: false
      matrix:
        target: [test, gpu-sim-kernels, fuzz, toolchains, packages]
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    env:
      OMP_WAIT_POLICY: passive
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/setup
      - run: make ${{ matrix.target }}
