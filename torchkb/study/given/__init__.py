"""Users' settings, tables and scopes, checked."""
