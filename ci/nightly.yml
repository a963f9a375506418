# Hunts a rare death on eight runners each night. Copy it to .github/workflows/, and replace OWNER and the set-up.
name: Hunt a rare death

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  hunt:
    runs-on: ubuntu-latest
    timeout-minutes: 120 # the hunt, its last run and the budget
    strategy:
      fail-fast: false
      matrix:
        runner: [1, 2, 3, 4, 5, 6, 7, 8]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install '.[test]'
      - uses: OWNER/whydied@main
        with:
          run: pytest -n auto
          hang-timeout: 10m
          hunt: 45m
          budget: 20m

  pool:
    needs: hunt
    if: failure()
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install '.[test]'
      - uses: actions/download-artifact@v4
        with:
          pattern: whydied-hunt-*
          path: ${{ runner.temp }}/bundles
      - uses: OWNER/whydied@main
        with:
          bundles: ${{ runner.temp }}/bundles
          budget: 30m
