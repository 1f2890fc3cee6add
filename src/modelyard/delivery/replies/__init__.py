"""The client's side of a delivery: where a reply goes, and how it is streamed there."""
