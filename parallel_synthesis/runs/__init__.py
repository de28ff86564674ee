"""Working through a run's tasks: scheduling, resuming, shards and replicas."""
