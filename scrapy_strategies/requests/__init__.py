"""Where requests wait: packed in memory, or encoded for a store."""
