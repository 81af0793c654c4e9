name: release
on:
  push:
    tags: ["v*"]
permissions: {contents: read}
jobs:
  test:
    uses: ./.github/workflows/test.yaml
  publish:
    needs: test
    runs-on: ubuntu-latest
    permissions: {contents: read, packages: write}
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - name: Name the release
        run: |
          : "${REGISTRY:?set this repository variable to the host of its container registry}"
          version="${GITHUB_REF_NAME#v}"
          if ! grep -qxF "appVersion: $version" manifests/chart/Chart.yaml; then
            echo "the tag $GITHUB_REF_NAME is not the version in Chart.yaml" >&2
            exit 1
          fi
          echo "VERSION=$version" >> "$GITHUB_ENV"
          echo "IMAGE=$REGISTRY/${GITHUB_REPOSITORY,,}" >> "$GITHUB_ENV"
      - name: Build
        run: |
          docker build --tag "$IMAGE:$VERSION" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
          sed -i "s|^  repository: \"\"|  repository: $IMAGE|" manifests/chart/values.yaml
          helm package manifests/chart
      - name: Publish
        run: |
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          helm registry login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          docker push "$IMAGE:$VERSION"
          helm push "reconciler-$VERSION.tgz" "oci://$IMAGE/charts"
        env:
          TOKEN: ${{ github.token }}
