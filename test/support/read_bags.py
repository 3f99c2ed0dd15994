"""Read bags with rosbags alone, and with ROS 1's own ``rosbag`` where Debian's is installed."""

import json
import subprocess
from pathlib import Path

import pytest
from rosbags.highlevel import AnyReader

_DEBIAN_PYTHON = "/usr/bin/python3"
_ROSBAG = """
import json, sys, rosbag, genpy.dynamic
found = {}
for topic, message, _ in rosbag.Bag(sys.argv[1]).read_messages():
    if topic not in found:
        made = genpy.dynamic.generate_dynamic(message._type, message._full_text)[message._type]
        found[topic] = {"type": message._type, "md5": made._md5sum, "count": 0}
        assert made._md5sum == message._md5sum, topic
        found[topic]["first"] = str(message)[:2000]
    found[topic]["count"] += 1
print(json.dumps(found))
"""


def by_topic(*paths):
    """Return each topic's type, and its record times with its bytes."""
    topics = {}
    for path in paths:
        with AnyReader([Path(path)]) as reader:
            for connection, log_ns, data in reader.messages():
                _, messages = topics.setdefault(connection.topic, (connection.msgtype, []))
                messages.append((log_ns, bytes(data)))
    return topics


def read_by_rosbag(path):
    """Return each topic's type, MD5 sum, count and first message as text."""
    if not Path("/usr/lib/python3/dist-packages/rosbag").is_dir():
        pytest.skip("Debian's python3-rosbag is not installed")
    command = [_DEBIAN_PYTHON, "-I", "-c", _ROSBAG, str(path)]
    result = subprocess.run(command, capture_output=True, text=True, check=False, env={})
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)
