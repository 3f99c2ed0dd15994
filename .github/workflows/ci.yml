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
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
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
      - uses: actions/checkout@v4
        with:
          path: src/mvsec_bridge
      - name: Install
        run: |
          apt-get update
          apt-get install -y python3-venv
          rosdep update --rosdistro "$ROS_DISTRO"
          rosdep install --from-paths src --ignore-src -y
          python3 -m venv --system-site-packages .venv
          touch .venv/COLCON_IGNORE
          # Ubuntu's transforms3d, which tf_transformations imports, is older than NumPy 2.
          .venv/bin/pip install -c src/mvsec_bridge/constraints.txt \
            './src/mvsec_bridge[test,odometry,viz,cluster]' 'transforms3d>=0.4.2'
          .venv/bin/pip uninstall -y mvsec_bridge
      - name: Build and test
        run: |
          # shellcheck disable=SC1090,SC1091
          source "/opt/ros/$ROS_DISTRO/setup.bash" && source .venv/bin/activate
          python -m colcon build
          python -m colcon test --event-handlers console_direct+ --return-code-on-test-failure
