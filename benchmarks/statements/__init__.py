"""Are estimates, intervals and verdicts to be believed?"""
