"""Dividing a job: among ranks, and on each rank into batches.

A node matrix has a row for each node of this rank's shard. A narrow one, such as the logits, is on
the device. A wide one, such as the embeddings, may be stored away. Code that reads node matrices
only through this package gives the same answer however the job is divided.
"""
