"""Problems that several benchmarks share."""
