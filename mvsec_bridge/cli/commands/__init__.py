"""One module for each command. Each defines ``command`` and imports its work lazily."""
