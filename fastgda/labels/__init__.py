"""A few labels of the target: which to ask for, how they were drawn, and what they correct."""
