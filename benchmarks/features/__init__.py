"""What does each further feature gain?"""
