"""The running gateway, and the pipeline that each request follows."""
