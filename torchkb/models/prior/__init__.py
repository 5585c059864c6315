"""The prior: effects with hyperpriors, and the terms of the covariance that they build."""
