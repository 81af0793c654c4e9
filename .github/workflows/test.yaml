name: test
on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
permissions: {contents: read}
jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        # Not `nodes`, which has been run only as root and on cgroup v1.
        environment: ["lint,tests", k8s122, slow, newest, faults]
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - name: Install promtool
        run: sudo apt-get update -qq && sudo apt-get install -qq prometheus
      - run: python3 dev.py test -e "$ENVIRONMENT"
        env:
          ENVIRONMENT: ${{ matrix.environment }}
