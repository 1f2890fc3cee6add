"""What this machine has: processors, GPUs and memory."""
