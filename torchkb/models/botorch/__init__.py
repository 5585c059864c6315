"""What BoTorch and GPyTorch ask of a model."""
