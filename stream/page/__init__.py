"""The live page: its files, and the figures that it polls for."""
