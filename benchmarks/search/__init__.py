"""How few trials does the search waste, and how good is its answer?"""
