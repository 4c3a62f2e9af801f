"""What the cases share: batches, requests and client programs."""
