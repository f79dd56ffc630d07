# Measures every track, judges it against its baseline, and keeps the result on the branch feedbench-data.
# docs/ci.md describes it.
name: nightly

on:
  schedule:
    - cron: "17 2 * * *" # Off the hour, when GitHub delays or drops fewer scheduled runs.
  workflow_dispatch:
    inputs:
      accept:
        description: Accept this run as a known change, on which track?
        type: choice
        options: [none, all, tf215, tf216, tf219, tf222, gpu]
        default: none
      size:
        description: Size of the workloads. Each size has baselines of its own.
        type: choice
        options: [smoke, quick, full]
        default: quick

permissions: {}

# One night at a time, so that each starts from what the one before it kept.
concurrency:
  group: nightly-${{ github.ref }}
  cancel-in-progress: false

defaults:
  run:
    shell: bash

env:
  STORE_BRANCH: feedbench-data
  ACCEPT: ${{ inputs.accept || 'none' }}
  SIZE: ${{ inputs.size || 'quick' }}

jobs:
  cpu:
    strategy:
      fail-fast: false
      matrix:
        track: [tf215, tf216, tf219, tf222]
    runs-on: ubuntu-24.04
    timeout-minutes: 240 # Interleaving adds up to 45 s a case, and a few minutes to rebuild the baseline's packages.
    permissions:
      contents: read
    env:
      TRACK: ${{ matrix.track }}
      TOX_FACTOR: ${{ matrix.track }}
      REQUIRE: ""
    steps: &night
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0 # Every case is also measured at the baseline's commit.
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11" # Every TensorFlow from 2.15 to 2.22 has wheels for it.
      - name: Allow unprivileged namespaces
        run: bash .github/scripts/allow-namespaces.sh
      - name: Install tox
        run: python -m pip install "tox>=4.21"
      - name: Restore baselines and history
        id: restore
        env:
          STORE_TOKEN: ${{ github.token }}
        run: bash .github/scripts/store.sh restore
      - name: Measure and judge
        id: measure
        run: |
          options=(--storage "$RUNNER_TEMP/store" "--feedbench-track=$TRACK" "--feedbench-size=$SIZE")
          if [[ -n $REQUIRE ]]; then options+=("--feedbench-require=$REQUIRE"); fi
          if [[ $ACCEPT == all || $ACCEPT == "$TRACK" ]]; then options+=(--accept --prune); fi
          tox run -e "nightly-$TOX_FACTOR" -- "${options[@]}"
      - name: Pack what is new in the store
        id: pack
        if: always() && steps.restore.outcome == 'success'
        run: bash .github/scripts/store.sh pack
      - name: Hand it to the job that keeps it
        if: always() && steps.pack.outcome == 'success'
        uses: actions/upload-artifact@v7
        with:
          name: store-${{ env.TRACK }}-${{ github.run_attempt }}
          path: ${{ runner.temp }}/parcels
          if-no-files-found: ignore
      - name: Upload the reports
        if: always()
        uses: actions/upload-artifact@v7
        with:
          name: reports-${{ env.TRACK }}-${{ github.run_attempt }}
          path: |
            ${{ runner.temp }}/store/report.html
            ${{ runner.temp }}/store/summary.md
            ${{ runner.temp }}/store/readings.csv
            ${{ runner.temp }}/store/chart.json
            ${{ runner.temp }}/store/junit.xml
            ${{ runner.temp }}/store/latest.json

  gpu:
    # Without such a runner the job would wait in the queue for a day.
    if: vars.FEEDBENCH_GPU == 'true'
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 240
    permissions:
      contents: read
    env:
      TRACK: gpu
      TOX_FACTOR: cuda
      REQUIRE: gpu
    steps: *night

  # The only job that may write. It installs nothing and runs no benchmark.
  keep:
    needs: [cpu, gpu]
    # Red nights are history too. A run on another branch is judged, but changes nothing.
    if: >-
      always() && (github.event_name == 'schedule'
      || github.ref == format('refs/heads/{0}', github.event.repository.default_branch))
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v6
        with:
          sparse-checkout: .github
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          pattern: store-*
          merge-multiple: true
          path: ${{ runner.temp }}/parcels
      - name: Push to the data branch
        id: keep
        env:
          STORE_TOKEN: ${{ github.token }}
        run: bash .github/scripts/store.sh keep
