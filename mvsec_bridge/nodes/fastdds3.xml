<?xml version="1.0" encoding="UTF-8"?>
<!-- fastdds.xml for Fast DDS 3 (Kilted and later), which renamed the heartbeat period. -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_shared_memory</transport_id>
      <type>SHM</type>
      <!-- A best-effort message is lost if it outgrows its publisher's segment, 512 kB by default.
           The segment has to fit in /dev/shm, which is 64 MB in a default container. -->
      <segment_size>33554432</segment_size>
      <port_queue_capacity>8192</port_queue_capacity>
    </transport_descriptor>
  </transport_descriptors>

  <participant profile_name="mvsec_bridge" is_default_profile="true">
    <rtps>
      <!-- The built-in UDP transport stays, so ROS 2's discovery range decides who is reached. -->
      <userTransports>
        <transport_id>large_shared_memory</transport_id>
      </userTransports>
      <builtin>
        <discovery_config>
          <!-- A new publisher may otherwise take over 2 s to find the recorder. -->
          <leaseAnnouncement>
            <sec>0</sec>
            <nanosec>100000000</nanosec>
          </leaseAnnouncement>
        </discovery_config>
      </builtin>
    </rtps>
  </participant>

  <data_writer profile_name="mvsec_bridge_writer" is_default_profile="true">
    <times>
      <!-- A lost fragment is sent again after a heartbeat, 3 s by default. -->
      <heartbeat_period>
        <sec>0</sec>
        <nanosec>20000000</nanosec>
      </heartbeat_period>
    </times>
  </data_writer>
</profiles>
