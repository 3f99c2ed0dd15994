name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  ROS_AUTOMATIC_DISCOVERY_RANGE: LOCALHOST

jobs:
  wheels:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.10", "3.11", "3.12", "3.13"]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: .ci/run

  colcon:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        distro: [humble, jazzy, kilted]
    container:
      image: ros:${{ matrix.distro }}-ros-base
      # Each node maps 32 MB of shared memory, and a container has 64 MB by default.
      options: --shm-size=1g
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
        with:
          path: src/mvsec_bridge
      - name: Install as the manual says
        run: |
          apt-get update
          apt-get install -y python3-venv
          rosdep update --rosdistro "$ROS_DISTRO"
          rosdep install --from-paths src --ignore-src -y
          python3 -m venv --system-site-packages .venv
          touch .venv/COLCON_IGNORE
          # shellcheck disable=SC1091
          source .venv/bin/activate
          line=$(grep -m1 '^pip install ' src/mvsec_bridge/docs/recording.md)
          eval "$line"
          mvsec-bridge simulate -o /tmp/simulated --seconds 0.5
          mvsec-bridge convert /tmp/simulated -o /tmp/dataset
      - name: Add what the tests need
        run: |
          # shellcheck disable=SC1091
          source .venv/bin/activate
          line=$(grep -m1 '^pip install ' src/mvsec_bridge/docs/recording.md)
          eval "${line}'[test,formats,odometry,viz,cluster]'"
          pip uninstall -y mvsec_bridge
      - name: Build and test
        run: |
          # shellcheck disable=SC1090,SC1091
          source "/opt/ros/$ROS_DISTRO/setup.bash" && source .venv/bin/activate
          python -m colcon build
          python -m colcon test --event-handlers console_direct+ --return-code-on-test-failure
