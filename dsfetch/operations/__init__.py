"""The public API: each module wires the catalog, the store, the formats and the transfers."""
