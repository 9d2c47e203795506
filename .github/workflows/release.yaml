name: Release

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
    timeout-minutes: 45
    permissions:
      contents: write # the release and its files
      packages: write # the image and the chart
    steps:
      # The last step would fail as well, but only after the release's image and chart had been replaced.
      - name: Stop if the tag already has a release
        run: |
          released=$(gh api --paginate "repos/$GITHUB_REPOSITORY/releases" --jq '.[].tag_name')
          if grep -qxF "$GITHUB_REF_NAME" <<<"$released"; then
            echo "::error::$GITHUB_REF_NAME already has a release. Tag a new version, or delete an empty release and run this job again."
            exit 1
          fi
        env:
          GH_TOKEN: ${{ github.token }}
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.13"
      - name: Install buildah, and an emulator for the other architecture
        run: sudo apt-get update --quiet && sudo apt-get install --quiet --yes buildah qemu-user-static
      - run: make setup
      - name: Log in, in the file that buildah, Helm and Syft all read
        run: buildah login --authfile ~/.docker/config.json --username "$GITHUB_ACTOR" --password-stdin ghcr.io <<<"$TOKEN"
        env:
          TOKEN: ${{ github.token }}
      - run: make publish TAG="$GITHUB_REF_NAME" REPOSITORY="ghcr.io/$GITHUB_REPOSITORY"
      - run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
