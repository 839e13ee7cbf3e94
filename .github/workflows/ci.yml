# The checks are in .ci/run, so that they are the same here and on any other machine.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      # .ci/run needs root on Debian, and the estimator engine needs Python 3.11.
      image: python:3.11-bookworm
      # buildah and debootstrap mount file systems. --init reaps the processes that tests kill.
      options: --privileged --init --shm-size=2g
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Let root clone the checkout, which the runner's user owns
        run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          git config --global --add safe.directory "$GITHUB_WORKSPACE/.git"
      - run: .ci/run
