"""Do the proved bounds hold, and what do they cost?"""
