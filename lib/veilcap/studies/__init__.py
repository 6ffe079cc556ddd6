"""What the notebooks' experiments share: rows, the record store, `results`, and helpers for tables and plots."""
