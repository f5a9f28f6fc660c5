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
  nox:
    strategy:
      fail-fast: false
      matrix:
        selection:
          - --tags quick
          - --tags lint
          - --sessions gpu-sim-cpp gpu-sim-kernels gpu-sim-python gpu-sim-portable
          - --sessions sanitize docs
          - --sessions toolchain
          - --sessions packages
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/setup
      - run: .venv/bin/nox --parallel 2 ${{ matrix.selection }}
