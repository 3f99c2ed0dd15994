"""Event messages: arrays of events, and the packed encodings of EventPacket."""
