"""Turn memory: carries the ids that a model wrote into the next prompt of its conversation."""
