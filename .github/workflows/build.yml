name: Build

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  linux:
    name: Tests on Linux, with real brokers
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-java@v4
        with: { distribution: temurin, java-version: "17" }
      - name: Let the tests make a network of their own
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: tests/run

  others:
    name: Tests on ${{ matrix.runner }}, with the mock
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-15, windows-2025]
    steps:
      - name: Keep the line ends that generated files are compared with
        run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - run: cargo test --locked --test scenarios
      - run: cargo run --locked -- demo

  packages:
    name: Packages
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-java@v4
        with: { distribution: temurin, java-version: "17" }
      - run: sudo apt-get update && sudo apt-get install -y gcc-mingw-w64-x86-64
      - run: bindings/release/make-release --output dist
      - uses: actions/upload-artifact@v4
        with: { name: packages, path: dist, if-no-files-found: error }

  trial:
    name: Packages on ${{ matrix.platform }}
    needs: packages
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        include:
          - { platform: linux-x86_64, runner: ubuntu-24.04 }
          - { platform: linux-aarch64, runner: ubuntu-24.04-arm }
          - { platform: macos-aarch64, runner: macos-15 }
          - { platform: macos-x86_64, runner: macos-15-intel }
          - { platform: windows-x86_64, runner: windows-2025 }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.11" }
      - uses: actions/setup-java@v4
        with: { distribution: temurin, java-version: "17" }
      - uses: actions/download-artifact@v4
        with: { name: packages, path: dist }
      - run: python tests/bindings/try_release.py dist ${{ matrix.platform }}

  alpine:
    name: Packages on linux-musl-x86_64
    needs: packages
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: { name: packages, path: dist }
      - run: >-
          docker run --rm --volume "$PWD:/ullage:ro" --workdir /ullage python:3.11-alpine sh -c
          'apk add openjdk17-jdk && python tests/bindings/try_release.py dist linux-musl-x86_64'
