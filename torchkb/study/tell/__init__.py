"""From the arguments of `Study.tell` to records."""
