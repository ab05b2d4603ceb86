"""What `load` returns, beside `Split`. Pickles name these modules."""
