# A tag such as v0.1.0 publishes the binaries and the chart as a release of this repository, and the
# image as ghcr.io/<this repository>:0.1.0.
name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

jobs:
  binary:
    strategy:
      matrix:
        include:
          - { arch: amd64, runner: ubuntu-24.04 }
          - { arch: arm64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      # In the Dockerfile's builder, so that the binary asks for no newer glibc than the image has.
      - name: Build
        run: |
          docker build --target build --tag build .
          docker cp "$(docker create build):/installed/bin/gha-dispatcher" .
      - name: Check that it is the tag's version, and that it runs jobs
        run: |
          diff <(./gha-dispatcher --version) <(echo "gha-dispatcher ${GITHUB_REF_NAME#v}")
          ./gha-dispatcher demo --jobs 20
      - name: Pack
        env:
          ARCH: ${{ matrix.arch }}
        run: tar --create --gzip --file "gha-dispatcher-linux-$ARCH.tar.gz" gha-dispatcher LICENSE
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.arch }}
          path: gha-dispatcher-linux-*.tar.gz
          if-no-files-found: error

  publish:
    needs: binary
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v7
        with:
          path: assets
          merge-multiple: true
      # The prebuilt target runs nothing, so arm64 needs no emulator.
      - name: Push the image
        run: |
          for arch in amd64 arm64; do
            mkdir -p "binaries/$arch"
            tar --extract --file "assets/gha-dispatcher-linux-$arch.tar.gz" --directory "binaries/$arch" gha-dispatcher
          done
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx create --use
          docker buildx build --push --platform linux/amd64,linux/arm64 --target prebuilt --file Dockerfile \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --tag "ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}" binaries
      - name: Make the release
        run: |
          helm package deploy/helm/gha-dispatcher --version "${GITHUB_REF_NAME#v}" --destination assets
          (cd assets && sha256sum -- *gz >SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes assets/*
