"""What `report.layers` says of a layer that ran on the kernels. Any other text is a reason."""

FAST = "fast"
