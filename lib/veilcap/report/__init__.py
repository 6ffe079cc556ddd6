"""From records to what a reader sees: the table of results, estimates, claims, tables and plots."""
