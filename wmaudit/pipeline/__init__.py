"""Which stage needs what, and what is already done."""
