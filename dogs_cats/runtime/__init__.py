"""Devices, CUDA, hosts, and the checks of them."""
