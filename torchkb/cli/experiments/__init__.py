"""From sheets to a study, and from its suggestions to a plate."""
