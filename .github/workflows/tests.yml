# This workflow has been checked with actionlint, but has not been run on GitHub.
name: tests
on: [push, pull_request]
permissions:
  contents: read
jobs:
  linux:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.12", cache: pip }
      - run: make lint
      - run: make test
      - run: make test-sweeps
  macos:
    # Core AI's wheel needs macOS 26 on arm64.
    runs-on: macos-26
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.12", cache: pip }
      - run: make test-coreml
      - run: make test-coreai
        if: ${{ !cancelled() }}
