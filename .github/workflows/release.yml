name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
          post-cleanup: none
      - name: The tag must be the crate's version
        run: test "$GITHUB_REF_NAME" = "v$(cargo pkgid | sed 's/.*[#@]//')"
      - run: git config --global --add safe.directory '*' && rustup target add aarch64-unknown-linux-gnu
      - run: scripts/release
      - run: tests/dist/check target/dist cargo test --locked --test suite -- ::install::fake::up_finishes
      - uses: actions/upload-artifact@v4
        with:
          name: linux
          path: target/dist
          if-no-files-found: error

  macos:
    runs-on: macos-15
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal --target x86_64-apple-darwin && rustup default 1.95
      - run: brew install bash coreutils gnu-tar jq
      - run: |
          PATH=$(brew --prefix coreutils)/libexec/gnubin:$(brew --prefix gnu-tar)/libexec/gnubin:$PATH
          scripts/release aarch64-apple-darwin x86_64-apple-darwin
      - uses: actions/upload-artifact@v4
        with:
          name: macos
          path: target/dist
          if-no-files-found: error

  publish:
    needs: [linux, macos]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
      - run: cat linux/SHA256SUMS macos/SHA256SUMS >SHA256SUMS && mv linux/upi-* macos/upi-* . && sha256sum --check SHA256SUMS
      - name: Draft the release
        run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes SHA256SUMS upi-*
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
