"""Reading data in four steps: resolve, plan, execute and cache."""
