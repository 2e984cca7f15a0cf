"""The built-in Sudoku model: a small masked diffusion model that needs no download."""
