"""A model's `state_dict`, in today's format and in earlier ones."""
