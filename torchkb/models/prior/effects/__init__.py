"""The effects, one a file. docs/model.md has their formulas."""
