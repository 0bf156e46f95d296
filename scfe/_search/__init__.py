"""The searches: by gradient, over tree thresholds, and by calls to a black box."""
