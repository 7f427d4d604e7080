# Tests every change. A tag such as v1.2.3 is also built, signed and published.
#
# Publishing needs the repository variable REGISTRY, as HOST/PATH. A registry that does not take
# this workflow's own token also needs the secrets REGISTRY_USER and REGISTRY_PASSWORD.
name: ci

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: 1.95.0

defaults:
  run:
    shell: bash

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Prepare the runner
        run: |
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rust-src,rustfmt
          echo "$CONDA/condabin" >>"$GITHUB_PATH"
          # The builds and the guests' disks need the room.
          sudo rm -rf /usr/local/lib/android /usr/share/dotnet
          if [ -e /dev/kvm ]; then sudo chmod a+rw /dev/kvm; fi
      - run: .ci/run

  advisories:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: |
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
          cargo install --locked cargo-deny@0.19.0
          cargo deny check advisories

  # Apart from `publish`, so that no crate's build script runs beside the right to sign.
  build:
    if: github.ref_type == 'tag'
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Build the release
        env:
          REGISTRY: ${{ vars.REGISTRY }}
        run: |
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
          cargo xtask dist --registry "${REGISTRY:?set the repository variable REGISTRY}" \
            --url "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
      - name: Check the tag against the version and the changelog
        run: |
          version=${GITHUB_REF_NAME#v}
          ls "target/dist/busymount-$version.oci.tar"
          if grep -q '^## Unreleased' CHANGELOG.md; then echo "CHANGELOG.md has unreleased changes"; exit 1; fi
          awk -v title="## $version" '/^## / { inside = $0 == title; next } inside' CHANGELOG.md >target/notes.md
          grep -q . target/notes.md || { echo "CHANGELOG.md has no section for $version"; exit 1; }
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: release
          path: |
            target/dist
            target/notes.md

  publish:
    needs: [test, advisories, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      actions: read
      contents: write
      # Sigstore certifies this workflow, so there is no key to keep.
      id-token: write
      packages: write
    env:
      GH_REPO: ${{ github.repository }}
      GH_TOKEN: ${{ github.token }}
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: sigstore/cosign-installer@6f9f17788090df1f26f669e9d70d6ae9567deba6 # v4.1.2
      - run: gh run download "$GITHUB_RUN_ID" --name release
      - name: Push and sign the image and the chart
        env:
          USER_NAME: ${{ secrets.REGISTRY_USER || github.actor }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          version=${GITHUB_REF_NAME#v}
          # skopeo, helm and cosign all read Docker's credentials.
          docker login "${REGISTRY%%/*}" --username "$USER_NAME" --password-stdin <<<"$PASSWORD"
          skopeo copy --all --digestfile image.digest \
            "oci-archive:dist/busymount-$version.oci.tar" "docker://$REGISTRY/busymount:$version"
          cosign sign --yes "$REGISTRY/busymount@$(cat image.digest)"
          helm push "dist/busymount-$version.tgz" "oci://$REGISTRY/charts" 2>&1 | tee chart.log
          cosign sign --yes "$REGISTRY/charts/busymount@$(awk '/^Digest:/ { print $2 }' chart.log)"
      - name: Sign the checksums, and publish the files
        run: |
          cosign sign-blob --yes --bundle dist/SHA256SUMS.sigstore.json dist/SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --notes-file notes.md dist/*
