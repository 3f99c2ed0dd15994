"""Input past these limits is refused before memory is spent on it."""

MAX_MESSAGE_BYTES = 256 * 2**20
MAX_CHUNK_BYTES = 512 * 2**20
MAX_IMAGE_PIXELS = 4096 * 4096
MAX_YAML_BYTES = 2**20
MAX_YAML_DEPTH = 32
MAX_YAML_VALUES = 200_000
MAX_ARCHIVE_BYTES = 64 * 2**30
