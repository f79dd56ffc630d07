name: tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11" # Both the oldest and the newest TensorFlow have wheels for it.
      - name: Allow unprivileged namespaces
        run: bash .github/scripts/allow-namespaces.sh
      - run: bash .ci/run

  idle:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Allow unprivileged namespaces
        run: bash .github/scripts/allow-namespaces.sh
      - run: pip install tox tox-uv
      - run: tox run -e idle
