"""Files that hold plain arrays: IDX, NumPy, and the published image datasets."""
