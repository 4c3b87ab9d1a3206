name: CI

on: [push, pull_request]

jobs:
  ci:
    runs-on: ubuntu-latest
    container:
      image: rust:1.95-bookworm
      # The full-disk tests mount a tmpfs, and the benchmarks keep data in /dev/shm.
      options: --privileged --shm-size=4g
      # No test may be skipped, and some need new loop devices, FUSE, XFS and btrfs.
      volumes:
        - /dev:/dev
        - /lib/modules:/lib/modules:ro
    strategy:
      fail-fast: false
      matrix:
        steps: [15, 18, 17 16, lint bench packages]
    steps:
      - uses: actions/checkout@v4
        with:
          # The update tests build the released commits.
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: git config --global --add safe.directory '*'
      - run: .ci/run ${{ matrix.steps }}
