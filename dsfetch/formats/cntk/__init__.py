"""CNTK's text formats."""
