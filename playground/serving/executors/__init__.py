"""Where models are held and runs are stepped: this process, ZeroGPU's, or replicas on Ray Serve."""
