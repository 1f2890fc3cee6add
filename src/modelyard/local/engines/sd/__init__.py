"""stable-diffusion.cpp's server."""
