# Compares a few built-in cases with the merge base. It is also the example for docs/ci.md.
name: pull-request

on:
  pull_request:
    paths: ["benchmarks/**", "fixtures/**", ".github/actions/**"]

permissions: {}

# A slow older run must not overwrite the comment of a newer one.
concurrency:
  group: feedbench-${{ github.ref }}
  cancel-in-progress: true

jobs:
  feedbench:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 2 # GitHub's merge commit and its parents.
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: ./.github/actions/pull-request
        with:
          arguments: benchmarks/test_records.py
