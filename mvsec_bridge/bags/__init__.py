"""ROS 1 and ROS 2 bags, read without ROS: in flat memory, in record order, and past damage."""

from mvsec_bridge.bags.files import has_metadata, is_bag, is_storage_name
from mvsec_bridge.bags.reader import Bags, open_bags
from mvsec_bridge.bags.storage import BagTopic

__all__ = ["BagTopic", "Bags", "has_metadata", "is_bag", "is_storage_name", "open_bags"]
