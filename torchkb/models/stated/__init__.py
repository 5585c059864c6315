"""What is stated of a rate: a mixture that doubts the fitted prior's shape."""
