"""Statistics and search strategies. A search proposes trials and reads their outcomes; it runs nothing itself."""
