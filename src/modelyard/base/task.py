"""What a request asks of a model, and what a config's model can do."""

from typing import Literal

Task = Literal["text", "embeddings", "image", "transcription", "speech", "music"]
