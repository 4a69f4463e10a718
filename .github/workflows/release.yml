# Builds an archive from a tag, and drafts a release with it.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    # The binary needs the glibc that it was built with, or a later one.
    runs-on: ubuntu-22.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup default 1.95
      - run: cargo build --release --locked
      - run: .ci/archive target/release/proxenos "$GITHUB_REF_NAME" dist
      - uses: actions/upload-artifact@v5
        with:
          name: archive
          path: dist/*.tar.gz

  draft:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v6
        with:
          merge-multiple: true
      - run: sha256sum -- *.tar.gz > SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes -- *.tar.gz SHA256SUMS
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
