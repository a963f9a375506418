name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    container:
      image: python:3.11-bookworm
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run

  action:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install pytest && make examples/resample/libresample.so
      - id: whydied
        uses: ./
        continue-on-error: true # the example dies on purpose
        with:
          run: pytest
          directory: examples/resample
          budget: 1m
      - run: test "$DIED" = true
        env:
          DIED: ${{ steps.whydied.outputs.died }}
