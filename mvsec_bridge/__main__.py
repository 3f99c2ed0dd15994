"""``python -m mvsec_bridge`` is ``mvsec-bridge``."""

from mvsec_bridge.cli.app import main

if __name__ == "__main__":
    main()
