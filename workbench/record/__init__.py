"""A trace written as a scenario."""
