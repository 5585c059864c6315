"""Benchmarks: run each as `python -m benchmarks.FOLDER.NAME`."""
