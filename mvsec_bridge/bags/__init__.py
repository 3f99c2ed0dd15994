"""ROS 1 and ROS 2 bags, read without ROS: in flat memory, in record order, and past damage."""

from mvsec_bridge.bags.files import is_bag
from mvsec_bridge.bags.reader import Bags, open_bags
from mvsec_bridge.bags.storage import BagTopic

__all__ = ["BagTopic", "Bags", "is_bag", "open_bags"]
