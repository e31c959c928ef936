name: test

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  linux:
    name: Linux, ${{ matrix.part || 'the usual parts' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        # Together these are `ci/test --all`.
        part:
          - ""
          - quick
          - engines
          - core-oldest
          - core-avx2
          - core-bounds
          - triton-slow
          - compile
          - cuda-slow
          - cuda-compile
          - grammars-oldest
          - transformers-oldest
          - transformers-py312
          - mlx-oldest
          - vllm-slow
          - vllm-oldest
          - sglang-slow
          - trtllm-oldest
          - trtllm-pinned
          - install-slow
          - lm-eval
          - trl
    env:
      PART: ${{ matrix.part }}
      PYTHON: python3.11
      # PyPI's torch for Linux is a CUDA build, which the engines' rigs are not made for.
      PIP_EXTRA_INDEX_URL: ${{ vars.TORCH_CPU_INDEX }}
    steps:
      - name: Check the settings
        if: vars.TORCH_CPU_INDEX == ''
        run: echo "::warning::Set the variable TORCH_CPU_INDEX. See docs/support.md."
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: |
            3.10
            3.12
            3.13
            3.11
      - run: ci/test ${PART:+"$PART"}

  macos:
    name: macOS, ${{ matrix.part }}
    runs-on: macos-15 # Apple silicon
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        part: [mlx, mlx-oldest]
    env:
      PART: ${{ matrix.part }}
      PYTHON: python3.13
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: ci/test "$PART"
