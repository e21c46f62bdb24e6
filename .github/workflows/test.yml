name: Test
on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.11" }
      - uses: actions/setup-node@v4
        with: { node-version: "20" }
      - uses: mamba-org/setup-micromamba@v2
      - uses: taiki-e/install-action@nextest
      # The macros' tests compare the compiler's messages, so its version is fixed.
      - run: rustup toolchain install 1.95 --profile default && rustup default 1.95
      - run: .ci/run
