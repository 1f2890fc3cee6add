"""One address for all your AI models."""

import os

# These libraries report usage to their makers by default, and read the opt-out when they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
