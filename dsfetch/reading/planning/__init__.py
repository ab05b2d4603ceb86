"""From files and flags to a plan, or a refusal. Nothing else in dsfetch guesses at a layout."""
