"""Where models are held and runs are stepped: this process, or ZeroGPU's."""
