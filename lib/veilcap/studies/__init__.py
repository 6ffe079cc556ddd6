"""The experiments: the rows of each study, the code that measures them, and their records."""
