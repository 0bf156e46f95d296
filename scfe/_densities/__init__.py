"""q̂, the measure of how typical a row is of the target class."""
