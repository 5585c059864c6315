"""The loop behind `Study.optimize`, and where its calls run."""
