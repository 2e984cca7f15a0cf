"""Image diffusion, on diffusers."""
