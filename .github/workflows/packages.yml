# Written by `ucx-pack export`. Change the manifest and export again.
name: packages
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
permissions:
  contents: read
jobs:
  build:
    name: ${{ matrix.targets }} on ${{ matrix.arch }}
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        include:
          - { arch: x86_64, rust: x86_64-unknown-linux-gnu, targets: "rhel7.6,centos7" }
          - { arch: aarch64, rust: aarch64-unknown-linux-gnu, targets: "rhel7.6,centos7" }
          - { arch: x86_64, rust: x86_64-unknown-linux-gnu, targets: "rhel8.2" }
          - { arch: aarch64, rust: aarch64-unknown-linux-gnu, targets: "rhel8.2" }
          - { arch: x86_64, rust: x86_64-unknown-linux-gnu, targets: "rhel9.0" }
          - { arch: aarch64, rust: aarch64-unknown-linux-gnu, targets: "rhel9.0" }
          - { arch: x86_64, rust: x86_64-unknown-linux-gnu, targets: "centos-stream10" }
          - { arch: aarch64, rust: aarch64-unknown-linux-gnu, targets: "centos-stream10" }
          - { arch: x86_64, rust: x86_64-unknown-linux-gnu, targets: "fedora41" }
          - { arch: aarch64, rust: aarch64-unknown-linux-gnu, targets: "fedora41" }
          - { arch: x86_64, rust: x86_64-unknown-linux-gnu, targets: "sles15sp6" }
          - { arch: aarch64, rust: aarch64-unknown-linux-gnu, targets: "sles15sp6" }
          - { arch: x86_64, rust: x86_64-unknown-linux-gnu, targets: "kylin10sp3" }
          - { arch: aarch64, rust: aarch64-unknown-linux-gnu, targets: "kylin10sp3" }
          - { arch: x86_64, rust: x86_64-unknown-linux-gnu, targets: "euleros2sp12" }
          - { arch: aarch64, rust: aarch64-unknown-linux-gnu, targets: "euleros2sp12" }
          - { arch: x86_64, rust: x86_64-unknown-linux-gnu, targets: "ubuntu18.04" }
          - { arch: aarch64, rust: aarch64-unknown-linux-gnu, targets: "ubuntu18.04" }
          - { arch: x86_64, rust: x86_64-unknown-linux-gnu, targets: "ubuntu20.04" }
          - { arch: aarch64, rust: aarch64-unknown-linux-gnu, targets: "ubuntu20.04" }
          - { arch: x86_64, rust: x86_64-unknown-linux-gnu, targets: "ubuntu22.04" }
          - { arch: aarch64, rust: aarch64-unknown-linux-gnu, targets: "ubuntu22.04" }
          - { arch: x86_64, rust: x86_64-unknown-linux-gnu, targets: "ubuntu22.10" }
          - { arch: aarch64, rust: aarch64-unknown-linux-gnu, targets: "ubuntu22.10" }
          - { arch: x86_64, rust: x86_64-unknown-linux-gnu, targets: "ubuntu24.04" }
          - { arch: aarch64, rust: aarch64-unknown-linux-gnu, targets: "ubuntu24.04" }
          - { arch: x86_64, rust: x86_64-unknown-linux-gnu, targets: "ubuntu20.04-rocm" }
          - { arch: x86_64, rust: x86_64-unknown-linux-gnu, targets: "ubuntu22.04-rocm" }
          - { arch: x86_64, rust: x86_64-unknown-linux-gnu, targets: "debian10" }
          - { arch: aarch64, rust: aarch64-unknown-linux-gnu, targets: "debian10" }
          - { arch: x86_64, rust: x86_64-unknown-linux-gnu, targets: "debian11" }
          - { arch: aarch64, rust: aarch64-unknown-linux-gnu, targets: "debian11" }
          - { arch: x86_64, rust: x86_64-unknown-linux-gnu, targets: "debian12" }
          - { arch: aarch64, rust: aarch64-unknown-linux-gnu, targets: "debian12" }
    env:
      ARCH: ${{ matrix.arch }}
      RUST_TARGET: ${{ matrix.rust }}
      TARGETS: ${{ matrix.targets }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: |
          pip install ziglang cargo-zigbuild
          rustup update stable
          rustup target add "$RUST_TARGET"
          sudo apt-get update
          sudo apt-get install -y llvm
      - run: "cargo pack build --install-deps --target \"$TARGETS\" --arch \"$ARCH\" --manifest=packaging/ucx.toml"
      - uses: actions/upload-artifact@v4
        with:
          name: packages-${{ matrix.arch }}-${{ strategy.job-index }}
          path: dist
