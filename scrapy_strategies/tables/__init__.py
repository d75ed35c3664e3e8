"""Link graphs and page tables: as files, and whole in memory."""
