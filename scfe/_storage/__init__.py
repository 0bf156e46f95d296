"""What stored results and saved explainers share: values, tables and features as JSON."""
