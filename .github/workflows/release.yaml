name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  checks:
    uses: ./.github/workflows/checks.yaml

  publish:
    needs: checks
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write
      packages: write
    env:
      REGISTRY: ghcr.io
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/setup-python@v5
        with: {python-version: "3.13"}
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        with:
          registry: ${{ env.REGISTRY }}
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Name the image after the repository
        run: echo "REPOSITORY=${REGISTRY}/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"
      - run: make check-tag TAG="$GITHUB_REF_NAME"
      - run: make dist push-image push-chart
      - run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
        env: {GH_TOKEN: "${{ github.token }}"}
