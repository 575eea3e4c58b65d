"""One module per group of cases. A case takes `repeats` and returns `ours_s`, `baseline_s`, `baseline` and more."""
