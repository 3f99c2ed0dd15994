"""The dataset on disk: schema, shards, manifests, card, verification and recovery."""
